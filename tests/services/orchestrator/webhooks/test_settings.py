import pytest

import parl
from parl_schemas.errors import ConfigError

URL = 'url = "http://127.0.0.1:1/hunter2"\n'
SECRET = 'secret = "$HOOK_SECRET"\n'
HEAD = "[webhooks.pager]\n"
GOOD = HEAD + URL + SECRET


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (HEAD + URL, "webhooks.pager.secret: Field required"),
        (HEAD + URL + 'secret = "whsec_hunter2"', "pager.secret: name an environment variable"),
        (HEAD + URL + 'secret = "$UNSET_KEY"', "the environment variable UNSET_KEY is not set"),
        (HEAD + URL + 'secret = "$SHORT"', "pager.secret: expected whsec_ and the base64 of 24"),
        (HEAD + SECRET + 'url = "ftp://127.0.0.1/hunter2"', "pager.url: expected a URL"),
        (HEAD + SECRET + 'url = "http://127.0.0.1:hunter2"', "pager.url: expected a URL"),
        (HEAD + SECRET + 'url = "$SHORT"', "pager.url: expected a URL"),
        (GOOD + 'event = ["run.failed"]', "event is not a key; did you mean events?"),
        (GOOD + 'events = ["failed"]', "'run.failed', 'step.waiting' or 'step.unknown'"),
        (GOOD + "tenants = []", "pager.tenants: List should have at least 1 item"),
        (GOOD + "timeout_ms = true", "timeout_ms can't be true or false"),
        ("[webhooks]\n" + URL + SECRET, "as in [webhooks.pager]"),
        ('[webhooks."a b"]\n' + URL + SECRET, "'a b' can't name a webhook"),
    ],
)
async def test_a_wrong_table_is_named_at_the_start(
    app, receiver, tmp_path, monkeypatch, text, error
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHORT", "whsec_hunter2=")
    (tmp_path / "parl.toml").write_text(text)
    with pytest.raises(ConfigError) as raised:
        async with parl.connect(app):
            pass
    message = str(raised.value)
    assert message.startswith("parl.toml: webhooks") and error in message
    assert "hunter2" not in message and "\n" not in message
