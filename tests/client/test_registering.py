"""A declaration that is wrong is refused at once, with what to do about it."""

import re
import socket

import pytest

import parl
from parl_schemas.tools import RESERVED_KEYS, ToolProfile
from tests.harness.fleet import ROOT

READ, WRITE = {"idempotent": True}, {"idempotent": False}
EFFECTS = [WRITE, READ | {"effects": True}, READ | {"approval": True}, READ | {"undo": "other"}]


def book(room: str, nights: int = 1):
    pass


def refusal(app, function=book, **keywords):
    with pytest.raises(parl.ConfigError) as caught:
        app.tool(**keywords)(function)
        app.tools()
    return str(caught.value)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "say whether it is safe to run twice: idempotent=True or False"),
        (READ | {"retrys": 1}, "retrys is not a profile key; did you mean retries?"),
        (READ | {"timeout_ms": 0}, "timeout_ms: Input should be greater than 0"),
        (READ | {"retries": -1}, "retries: Input should be greater than or equal to 0"),
        (READ | {"error_rate": 2}, "error_rate: Input should be less than or equal to 1"),
        (READ | {"lock": "bed"}, "lock names bed, which is not one of its parameters"),
        (READ | {"optional": ["room"]}, "optional names room, which is not a parameter with a"),
        (WRITE | {"transactional": True}, "transactional needs undo"),
        (WRITE | {"effects": False, "approval": True}, "approval and undo imply effects"),
        (WRITE | {"undo": "refund"}, "its undo, refund, is not a tool of this app"),
        (WRITE | {"undo": "book"}, "to undo book it must take args and output"),
        (READ | {"parameters": {"type": "array"}}, "parameters must be a JSON Schema of type"),
        (READ | {"parameters": {"type": "dict"}}, "parameters.type is not valid JSON Schema"),
        (READ | {"parameters": {"properties": {"bed": {}}}}, "parameters has bed, which the"),
        (READ | {"parameters": {}}, "the function needs room, which parameters does not have"),
    ],
)
def test_a_wrong_profile_is_refused(app, keywords, message):
    assert refusal(app, **keywords).startswith(f"tool book: {message}")


@pytest.mark.parametrize("profile", EFFECTS)
@pytest.mark.parametrize("key", ["coalesce", "cache_ttl_ms", "speculative"])
def test_a_tool_with_effects_is_not_merged_cached_or_started_on_a_guess(app, profile, key):
    message = f"tool book: {key} is for reads, and this tool has effects"
    assert refusal(app, **profile, **{key: 1}) == message


def test_a_write_that_takes_an_order_id_needs_a_key(app):
    message = refusal(app, lambda order_id: 0, name="ship", **WRITE)
    assert "takes order_id but is not idempotent; add an idempotency_key parameter" in message
    app.tool(name="ship", **WRITE)(lambda order_id, idempotency_key: 0)
    app.tool(name="track", **READ)(lambda order_id: 0)


def test_a_name_must_be_free_and_fit_a_plan(app):
    app.tool(**READ)(book)
    assert "already has a tool named book" in refusal(app, **READ)
    assert "finish is a word of the plan language" in refusal(app, name="finish", **READ)
    assert refusal(app, lambda: 0, **READ).startswith("tool <lambda>: give it a name=")
    with pytest.raises(parl.ConfigError, match="an app's name has letters"):
        parl.App("my shop")


def test_a_signature_that_a_plan_cannot_fill_is_refused(app):
    def send(through: socket.socket):
        pass

    assert "a parameter's type can't be read from JSON" in refusal(app, send, **READ)
    assert "takes *args" in refusal(app, lambda *rooms: 0, name="all", **READ)


def test_the_decorator_without_brackets_says_how_to_write_it(app):
    with pytest.raises(parl.ConfigError, match=re.escape("write @app.tool(idempotent=True)")):
        app.tool(book)


def test_a_key_that_is_not_acted_on_is_kept_with_a_warning(app, caplog):
    app.tool(max_qps=5, **READ)(book)
    assert app.tools()[0].spec.profile.max_qps == 5
    assert caplog.messages == ["tool book: this version does not act on max_qps"]


def test_the_manual_has_a_row_for_each_key_that_acts_and_lists_the_others():
    text = (ROOT / "docs/tools.md").read_text(encoding="utf-8")
    rows = set(re.findall(r"^\| `(\w+)` \|", text, re.MULTILINE))
    assert rows & ToolProfile.model_fields.keys() == ToolProfile.model_fields.keys() - RESERVED_KEYS
    assert all(f"`{key}`" in text for key in RESERVED_KEYS)
