"""An agent's commands, as its module writes them, for `Driver.replies`."""

from parl_schemas.agents import AgentVersion
from tests.core.machine.driver import agent, start


def start_agent(**options):
    """A run of the agent `helper`, which has been sent its first turn."""
    return start(**{"agent": "helper", "agents": [agent()]} | options)


def start_app_agent(version=None, **options):
    """The same, where `helper` is an agent of the app."""
    agents = {"helper": AgentVersion(app="shop", **version or {})}
    return start(agent="helper", app_agents=agents, **options)


def call(id, tool, value=None):
    return {"op": "call", "id": id, "tool": tool, "args": {} if value is None else {"value": value}}


def sleep(id, ms):
    return {"op": "sleep", "id": id, "ms": ms}


def receive(id, name="manager"):
    return {"op": "receive", "id": id, "name": name}


def cancel(id):
    return {"op": "cancel", "id": id}


def finish(output=None):
    return {"op": "finish", "output": output}
