"""A value that the look-ahead does not know: a result that has not come, or one worked out from it.

A part of it, or a sum with it, is pending too. Whatever needs the value itself raises `Unknown`.
"""

import math
import re
from collections import deque
from typing import Any, NoReturn

from parl_agent.programs.effects import MUTATING
from parl_agent.programs.execution import Execution, Signal
from parl_agent.programs.tools import BadCall

_CONCRETE = """
    bool iter next reversed contains len hash index int float complex bytes str repr format fspath
    enter exit setitem delitem setattr delattr
"""
_UNARY = "neg pos abs invert round floor ceil trunc eq ne lt le gt ge"
_BINARY = "add sub mul truediv floordiv mod divmod pow and or xor lshift rshift matmul"
_NO_SUCH_KEY = re.compile(r"indices must be integers|is not subscriptable")
MUTABLE = (list, dict, set, deque, bytearray)


class Unknown(Signal):
    """The code that raised this must be skipped."""


class Pending:
    __slots__ = ("method", "owned")

    count = 0  # Of all that have been made. While it stands still, nothing unknown has happened.

    def __init__(self, owned: float = 0, method: str | None = None) -> None:
        """So many levels of the value, from its top, are sure to be in no known object."""
        Pending.count += 1
        object.__setattr__(self, "owned", owned)
        object.__setattr__(self, "method", method)

    def __getattribute__(self, name: str) -> "Pending":
        if name.startswith("__"):  # Such as `__class__`, for `isinstance`.
            raise Unknown
        return Pending(owned(self) - 1, name)

    def __getitem__(self, key: object) -> "Pending":
        return Pending(owned(self) - 1)

    def __call__(self, *args: Any, **keywords: Any) -> "Pending":
        method = object.__getattribute__(self, "method")
        if method is None:  # It could be any function.
            Execution.current.abandon()
        if method in MUTATING or method not in _PLAIN_METHODS:
            raise Unknown
        return Pending(0 if args or keywords else owned(self))


def owned(value: Pending) -> float:
    levels: float = object.__getattribute__(value, "owned")
    return levels


def result() -> Pending:
    return Pending(math.inf)


def known(value: Any) -> Any:
    """For `is` and `type`, which ask a value nothing."""
    if type(value) is Pending:
        raise Unknown
    return value


def wholly_known(value: Any) -> Any:
    for part in value.values() if isinstance(value, dict) else ():
        wholly_known(part)
    for part in value if isinstance(value, list | tuple) else ():
        wholly_known(part)
    return value


def is_unknown(error: BaseException | None) -> bool:
    """C code refuses a pending value by its type. To skip a true TypeError too does no harm."""
    if not isinstance(error, TypeError) or isinstance(error, BadCall):
        return isinstance(error, Unknown)
    return "Pending" in (text := str(error)) or not _NO_SUCH_KEY.search(text)


def _unknown(*_: object) -> NoReturn:
    raise Unknown


def _computed(*_: object) -> Pending:
    return Pending(1)


def _computed_from(self: Pending, left: object) -> Pending:
    if isinstance(left, MUTABLE):  # This may be a `+=`, which would change it in place.
        raise Unknown
    return Pending(1)


_PLAIN_METHODS = {name for kind in (str, int, float, list, dict, set) for name in dir(kind)}

for _name in _CONCRETE.split():
    setattr(Pending, f"__{_name}__", _unknown)
for _name in _UNARY.split():
    setattr(Pending, f"__{_name}__", _computed)
for _name in _BINARY.split():
    setattr(Pending, f"__{_name}__", _computed)
    setattr(Pending, f"__r{_name}__", _computed_from)
    setattr(Pending, f"__i{_name}__", _unknown)
