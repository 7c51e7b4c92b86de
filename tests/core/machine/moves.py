"""An agent's commands, as its module writes them, for `Driver.replies`."""

from tests.core.machine.driver import agent, start


def start_agent(**options):
    """A run of the agent `helper`, which has been sent its first turn."""
    return start(**{"agent": "helper", "agents": [agent()]} | options)


def call(id, tool, value=None):
    return {"op": "call", "id": id, "tool": tool, "args": {} if value is None else {"value": value}}


def sleep(id, ms):
    return {"op": "sleep", "id": id, "ms": ms}


def cancel(id):
    return {"op": "cancel", "id": id}


def finish(output=None):
    return {"op": "finish", "output": output}
