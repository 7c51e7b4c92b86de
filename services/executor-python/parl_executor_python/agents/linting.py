"""Warns, as an agent is declared, of calls in its own body that would differ on replay.

It is a warning since such a call is harmless where it only feeds a log line. If it feeds a write,
the replay does not fit the log, and the run waits.
"""

import ast
import inspect
import logging
import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

log = logging.getLogger("parl")

_NOW, _RANDOM = "parl.now()", "parl.random()"
# What to use instead: by a function's module and name, or by its module alone.
_INSTEAD = {
    **dict.fromkeys(("time.time", "time.time_ns", "datetime.today"), _NOW),
    **dict.fromkeys(("datetime.now", "datetime.utcnow"), _NOW),
    **dict.fromkeys(("uuid.uuid1", "uuid.uuid4", "uuid.uuid7"), "parl.uuid()"),
    **dict.fromkeys(("random", "_random", "secrets", "posix.urandom"), _RANDOM),
    "time.sleep": "await asyncio.sleep()",
}


def warn_of_unstable_calls(function: Callable[..., Any], agent: str) -> None:
    try:
        function = inspect.unwrap(function)
        lines, first = inspect.getsourcelines(function)
        tree = ast.parse(textwrap.dedent("".join(lines)))
        names = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    except (OSError, TypeError, SyntaxError, ValueError, AttributeError):
        return  # It has no source, or is no plain function.
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and (instead := _instead_of(_resolved(node.func, names))):
            place = f"{Path(function.__code__.co_filename).name}:{first + node.lineno - 1}"
            what = f"{ast.unparse(node.func)}() can't be replayed"
            log.warning("%s: agent %s: %s; use %s, or a tool", place, agent, what, instead)


def _resolved(node: ast.expr, names: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Name):
        return names.get(node.id)
    if isinstance(node, ast.Attribute):
        owner = _resolved(node.value, names)
        if inspect.ismodule(owner) or inspect.isclass(owner):
            return getattr(owner, node.attr, None)
    return None


def _instead_of(function: Any) -> str | None:
    if not inspect.isroutine(function):
        return None
    # A method that is written in C has no module of its own.
    module = getattr(function, "__module__", None) or getattr(
        getattr(function, "__self__", None), "__module__", ""
    )
    return _INSTEAD.get(f"{module}.{function.__name__}") or _INSTEAD.get(module)
