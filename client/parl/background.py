"""A client on an event loop in a thread of its own, for code that blocks."""

import asyncio
import concurrent.futures.thread  # noqa: F401  Its hook for exit has to come before ours.
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

from parl.client import Client
from parl_schemas.errors import ConfigError, ParlError

T = TypeVar("T")

_open: set["BackgroundClient"] = set()


class BackgroundClient:
    def __init__(self, connect: Callable[[], AbstractAsyncContextManager[Client]]) -> None:
        self.pid = os.getpid()
        self._client: Future[Client] = Future()
        self._closing: Future[bool] = Future()  # Its value says whether to cancel the runs first.
        self._lock = threading.Lock()
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._serve(connect)), name="parl", daemon=True
        )
        _open.add(self)
        self._thread.start()

    async def _serve(self, connect: Callable[[], AbstractAsyncContextManager[Client]]) -> None:
        self._loop = asyncio.get_running_loop()
        try:
            async with connect() as client:
                self._client.set_result(client)
                await client._close(cancel=await asyncio.wrap_future(self._closing))
        except BaseException as error:
            if self._client.done():
                raise
            self._client.set_exception(error)
        finally:
            _open.discard(self)

    @property
    def failed(self) -> bool:
        """Whether the client failed to connect, or has since crashed."""
        try:
            if self._client.done():
                self._client.result().transport.replies.check()
        except Exception:
            return True
        return False

    def wait(self, work: Callable[[Client], Coroutine[Any, Any, T]]) -> T:
        if threading.current_thread() is self._thread:
            raise ConfigError("an async tool can't use the blocking client that is running it")
        if os.getpid() != self.pid:
            raise ConfigError("this run was opened before a fork; use client.get(request_id)")
        client = self._client.result()
        with self._lock:
            if self._closing.done():
                raise ParlError("the client is closed")
            future = asyncio.run_coroutine_threadsafe(work(client), self._loop)
        try:
            return future.result()
        except CancelledError:
            raise ParlError("the client is closed") from None
        finally:
            future.cancel()

    def close(self, cancel: bool = False) -> None:
        if os.getpid() == self.pid:
            with self._lock:
                if not self._closing.done():
                    self._closing.set_result(cancel)
            self._thread.join()


def _close_all() -> None:
    for background in list(_open):
        background.close()


# `atexit` is too late: thread pools take no more work by then, so SQLite could not commit.
threading._register_atexit(_close_all)  # type: ignore[attr-defined]
