"""Only `parl.integrations.internals` may use a framework's private names or read its closures."""

import ast
from pathlib import Path

import agents
import pydantic_ai
import pytest
from langchain_core.callbacks import BaseCallbackHandler
from pydantic_ai.durable_exec import BaseDurabilityCapability, DurableOperationBackend

import parl
import parl_executor_python
from parl.integrations import internals, user_code

EXECUTOR = Path(parl_executor_python.__file__).parent
FILES = [
    *Path(internals.__file__).parent.glob("*.py"),
    *EXECUTOR.glob("step_work/*.py"),
    *(path for start in ("langchain", "openai", "pydantic") for path in EXECUTOR.glob(f"{start}*")),
]
BASES = (
    *(BaseDurabilityCapability, DurableOperationBackend, pydantic_ai.WrapperToolset),
    *(agents.Model, BaseCallbackHandler),
)
# What a subclass of LangChain's `BaseTool` defines, and a method of every `NamedTuple`.
DOCUMENTED = {"_run", "_arun", "_replace"}
REFLECTION = {"vars", "__dict__", "__closure__", "getclosurevars", "closure_of", "with_values"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in DOCUMENTED


def private_uses(source, may_reflect=False):
    inherited = {name for base in BASES for name in dir(base) if is_private(name)}
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(ast.Name("self"), name) | ast.FunctionDef(name):
                yield from {name} & inherited
            case ast.AsyncFunctionDef(name):
                yield from {name} & inherited
            case ast.Attribute(_, name) | ast.Call(
                ast.Name("getattr" | "setattr" | "hasattr"), [_, ast.Constant(name), *_]
            ) if is_private(name) or (name in REFLECTION and not may_reflect):
                yield name
            case ast.Name(name) if name in REFLECTION and not may_reflect:
                yield name
            case ast.ImportFrom(str(name)) | ast.alias(name):
                yield from filter(is_private, name.split("."))


def test_no_other_module_uses_a_private_name_or_a_closure():
    found = {
        str(path): uses
        for path in FILES
        if (uses := [*private_uses(path.read_text(), may_reflect=path.name == "user_code.py")])
    }
    assert list(found) == [internals.__file__], found


@pytest.mark.parametrize(
    "source",
    [
        "tool._agent_instance",
        "getattr(handoff, '_agent_ref', None)",
        "from langgraph._internal import x",
        "from agents.tool import _build_wrapped_function_tool",
        "self._bind_for_agent(agent)",
        "inspect.getclosurevars(function)",
        "vars(node).values()",
    ],
)
def test_the_check_finds(source):
    assert list(private_uses(source))


def test_only_the_users_own_code_is_read():
    helper = agents.Agent("B")
    held = [helper.as_tool("b", ""), agents.handoff(helper).on_invoke_handoff.args]
    assert helper not in user_code.held_by(held, 6)
    assert helper in user_code.held_by(lambda: helper, 1)


def test_an_sdk_that_has_moved_its_internals_is_refused_at_once(app, monkeypatch):
    tool, handoff = agents.Agent("B").as_tool("b", ""), agents.handoff(agents.Agent("C"))
    monkeypatch.setattr(user_code, "closure_of", lambda function: {})
    del handoff._agent_ref
    with pytest.raises(parl.ConfigError, match="agent tool b in this version of the SDK"):
        app.add_agent(agents.Agent("A", tools=[tool]))
    with pytest.raises(parl.ConfigError, match="the handoff transfer_to_c"):
        app.add_agent(agents.Agent("A", handoffs=[handoff]))
    app.add_agent(agents.Agent("A", tools=[tool]), profiles={"b": {}})
