"""The example of a loop runs on the real SDK, with a scripted model."""

from parl.testing import ScriptedModel, ToolCall
from tests.cli.shell import Shell


def compare(request):
    results = [m["content"] for m in request["messages"] if m["role"] == "tool"]
    (offered,) = request["tools"]
    name = offered["function"]["name"]
    return " < ".join(results) or [ToolCall(name, {"city": city}) for city in ("Oslo", "Rome")]


def test_the_example_answers_from_its_tools_results(tmp_path):
    with ScriptedModel(responder=compare) as model, Shell(tmp_path) as shell:
        env = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "none"}
        out = shell.python("-m", "examples.with_openai", env=env).ends().out
    assert out.splitlines()[-1] == '{"celsius": 2} < {"celsius": 14}'
