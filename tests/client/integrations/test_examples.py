"""Each example runs on the real library, with a scripted model."""

import pytest

from parl.testing import ScriptedModel, ToolCall
from tests.cli.shell import Shell


def compare(request):
    results = [m["content"] for m in request["messages"] if m["role"] == "tool"]
    (offered,) = request["tools"]
    name = offered["function"]["name"]
    return " < ".join(results) or [ToolCall(name, {"city": city}) for city in ("Oslo", "Rome")]


@pytest.mark.parametrize("library", ["openai", "langgraph", "pydantic_ai"])
def test_an_example_answers_from_its_tools_results(library, tmp_path):
    with ScriptedModel(responder=compare) as model, Shell(tmp_path) as shell:
        env = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "none", "LANGSMITH_TRACING": "false"}
        out = shell.python("-m", f"examples.with_{library}", env=env).ends().out
    assert out.splitlines()[-1] == '{"celsius": 2} < {"celsius": 14}'
