"""Calls a function of any kind to completion: sync or async, plain or a generator.

A generator's body runs only as it is read. So a generator is read here, within the call's time-out
and its claim in the ledger, and the result is the list of the items that it yields.
"""

import asyncio
import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, closing
from functools import partial
from typing import Any, TypeGuard

from parl_executor_python.threads import Threads
from parl_schemas.errors import BadOutput, Refused, ToolError
from parl_schemas.limits import Limits
from parl_schemas.values import BadValue, from_numpy, is_numpy, plain

_threads = Threads()
_PLAIN_TYPES = frozenset({dict, list, str, int, float, bool, type(None)})


def is_generator(function: Callable[..., Any]) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def _is_unrun_body(result: object) -> TypeGuard[Generator[Any, None, Any]]:
    """A generator expression does not count: the function that returned it has finished."""
    return inspect.isgenerator(result) and result.gi_code.co_name != "<genexpr>"


class ToolFunction:
    def __init__(self, function: Callable[..., Any], has_effects: bool = False) -> None:
        self._function, self._has_effects = function, has_effects
        self._is_async = inspect.iscoroutinefunction(function)

    async def run(
        self, positional: list[Any], keywords: dict[str, Any], max_bytes: int | None = None
    ) -> object:
        if self._is_async:
            result = await self._function(*positional, **keywords)
        else:
            result = await _threads.run(partial(self._in_thread, positional, keywords, max_bytes))
        if type(result) in _PLAIN_TYPES:
            return result
        # An async function behind a plain decorator looks sync until it is called.
        while inspect.isawaitable(result):
            result = await result
        if isinstance(result, AsyncIterator):
            return await self._items(max_bytes).read_async(result)
        if _is_unrun_body(result):  # From an async function, so it may be tied to this thread.
            return self._items(max_bytes).read(result)
        is_manager = isinstance(result, AbstractContextManager | AbstractAsyncContextManager)
        if is_manager and is_generator(inspect.unwrap(self._function)):
            raise Refused("it is a context manager, so its body did not run; use it inside a tool")
        # Converted now, as a check's False and a batch's list are inspected before serializing.
        return from_numpy(result) if is_numpy(result) else result

    def _in_thread(
        self, positional: list[Any], keywords: dict[str, Any], max_bytes: int | None
    ) -> object:
        result = self._function(*positional, **keywords)
        return self._items(max_bytes).read(result) if _is_unrun_body(result) else result

    def _items(self, max_bytes: int | None) -> "_YieldedItems":
        return _YieldedItems(max_bytes or Limits().max_result_bytes, self._has_effects)


class _YieldedItems:
    """Collects what one generator yields. The size limit stops an endless generator."""

    def __init__(self, max_bytes: int, has_effects: bool) -> None:
        self._max_bytes, self._has_effects = max_bytes, has_effects
        self._items: list[Any] = []
        self._bytes = 0

    def read(self, source: Generator[Any, None, Any]) -> list[Any]:
        with closing(source):
            for item in source:
                self._add(item)
        return self._items

    async def read_async(self, source: AsyncIterator[Any]) -> list[Any]:
        try:
            async for item in source:
                self._add(item)
                await asyncio.sleep(0)  # The generator may never await, and must still time out.
        finally:
            if isinstance(source, AsyncGenerator):
                await source.aclose()
        return self._items

    def _add(self, item: Any) -> None:
        size = 0
        if not isinstance(item, BaseException):  # A bulk form's way to fail one call.
            try:
                item, size = plain(item, self._max_bytes)
            except BadValue as bad:
                raise self._stopped(f"its item {len(self._items) + 1} {bad}") from None
        self._items.append(item)
        self._bytes += size + 1
        if self._bytes > self._max_bytes:
            raise self._stopped(f"it yielded over {self._max_bytes:,} bytes (max_result_bytes)")

    def _stopped(self, cause: str) -> Exception:
        # BadOutput would report a write as applied, though the rest of the body has not run.
        kind = ToolError if self._has_effects else BadOutput
        return kind(f"it was stopped, as {cause}")
