"""Other frameworks' agents as durable agents, for `App.add_agent`.

`pydantic_ai`, `openai_agents` and `langchain` each run one framework's own loop as an app agent,
and turn its model requests and tool calls into steps. What a step then does is in
`parl_executor_python.step_work`. `base` has what the three share: the steps' names and profiles,
the run's context, and threads. `user_code` reads the user's functions, to find the tools that run
sub-agents, and `internals` has every use of a framework's private names.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from parl_infra.extras import needs_extra
from parl_schemas.errors import ConfigError

if TYPE_CHECKING:
    from parl.integrations.base import Integration

# By the package and name of a base class of the agent: the module here, and its extra.
_FRAMEWORKS = {
    ("pydantic_ai", "Agent"): ("pydantic_ai", "pydantic-ai"),
    ("agents", "Agent"): ("openai_agents", "openai-agents"),
    ("langgraph", "CompiledStateGraph"): ("langchain", "langchain"),
}


def kind_of(agent: Any) -> "type[Integration]":
    """Matches by name, so that only the agent's own framework is imported."""
    for base in type(agent).__mro__:
        if found := _FRAMEWORKS.get((base.__module__.partition(".")[0], base.__name__)):
            with needs_extra("add_agent", found[1]):
                kind: type[Integration] = import_module(f"{__name__}.{found[0]}").INTEGRATION
            return kind
    raise ConfigError(
        "add_agent takes an Agent of pydantic-ai or the OpenAI Agents SDK, or what LangChain's "
        f"create_agent gives, not {type(agent).__name__}; for a function, use @app.agent"
    )
