"""A scripted model for tests, behind a real OpenAI-compatible HTTP server on loopback."""

import asyncio
import json
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from secrets import token_hex
from typing import Any, Self

__all__ = ["CUT", "Chunk", "Finish", "HttpError", "Pause", "ScriptedModel", "ToolCall"]


class _Cut(Enum):
    CUT = "cut"


CUT = _Cut.CUT
"""Drops the connection."""


@dataclass(frozen=True)
class ToolCall:
    """A native tool call. Each time that it is sent, it has a new id."""

    name: str
    args: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Pause:
    seconds: float


@dataclass(frozen=True)
class Finish:
    """The `finish_reason` that the reply ends with, such as "length"."""

    reason: str


@dataclass(frozen=True)
class HttpError:
    """An HTTP error in place of a reply."""

    status: int
    message: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    code: str | None = None
    """The provider's name for the error, such as "insufficient_quota"."""


@dataclass(frozen=True)
class Chunk:
    """One event of the stream, exactly as given."""

    data: dict[str, Any]


Wait = Pause | asyncio.Event | Callable[[], Awaitable[object]]
Item = str | ToolCall | Chunk | Finish | HttpError | _Cut | Wait
Script = Sequence[Item]


class ScriptedModel:
    """Each request takes the next reply: a text, or a list of chunks and other items.

    With a `responder`, that makes the reply from the request's body instead. `async with` serves
    on the running event loop, and `with` in a thread.
    """

    def __init__(
        self,
        *replies: str | Script,
        responder: Callable[[dict[str, Any]], str | Script] | None = None,
        owned_by: str = "scripted",
    ) -> None:
        self.scripts = list(replies)
        self.responder = responder
        self.requests: list[dict[str, Any]] = []
        """The body of each request that took a reply from `scripts`."""
        self._owned_by = owned_by
        self._tasks: set[asyncio.Task[Any]] = set()

    def says(self, *script: Item) -> None:
        """Adds a reply."""
        self.scripts.append(script)

    @property
    def settings(self) -> dict[str, Any]:
        """Settings for `parl.connect` or `App.run`. The dummy key keeps a real one unsent."""
        return {"model": "scripted", "model_url": self.url, "model_api_key": "scripted-key"}

    @property
    def open_requests(self) -> int:
        return len(self._tasks)

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=2048)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/v1"
        return self

    async def __aexit__(self, *error: object) -> None:
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return asyncio.run_coroutine_threadsafe(self.__aenter__(), self._loop).result()

    def __exit__(self, *error: object) -> None:
        asyncio.run_coroutine_threadsafe(self.__aexit__(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._tasks.add(task)
        try:
            with suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
                await self._respond(reader, _Response(writer), task)
        finally:
            self._tasks.discard(task)
            writer.close()

    async def _respond(
        self, reader: asyncio.StreamReader, response: "_Response", task: asyncio.Task[Any]
    ) -> None:
        head = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").lower()
        if head.startswith("get "):
            response.whole(200, {"data": [{"id": "scripted", "owned_by": self._owned_by}]}, {})
            return
        length = int(head.partition("content-length:")[2].split()[0])
        request = json.loads(await reader.readexactly(length))
        if self.responder is not None:
            script = self.responder(request)
        else:
            self.requests.append(request)
            script = self.scripts.pop(0) if self.scripts else [HttpError(400, "no script left")]

        async def stop_when_hung_up() -> None:
            with suppress(ConnectionError):
                await reader.read()
            task.cancel()

        watching = asyncio.create_task(stop_when_hung_up())
        try:
            play = response.play if request.get("stream") else response.gather
            await play([script] if isinstance(script, str) else script)
        finally:
            watching.cancel()


class _Response:
    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        self._about = {"id": f"reply_{token_hex(8)}", "created": 0, "model": "scripted"}

    def whole(self, status: int, body: object, headers: Mapping[str, str]) -> None:
        data = json.dumps(body).encode()
        self._head(status, "application/json", {"content-length": str(len(data)), **headers})
        self._writer.write(data)

    async def gather(self, script: Script) -> None:
        """Sends the script as one response, for a request that does not stream."""
        if script and isinstance(script[0], HttpError):
            return await self.play(script)
        for item in script:
            if item is CUT:
                return None
            if not isinstance(item, str | ToolCall | Finish):
                await _wait(item)
        texts = [item for item in script if isinstance(item, str)]
        calls = [_call(item) for item in script if isinstance(item, ToolCall)]
        reasons = [item.reason for item in script if isinstance(item, Finish)]
        message = {"role": "assistant", "content": "".join(texts) or None}
        choice = {
            "index": 0,
            "message": message | {"tool_calls": calls or None},
            "finish_reason": reasons[-1] if reasons else "tool_calls" if calls else "stop",
        }
        usage = _usage(len(texts) + len(calls))
        body = {"object": "chat.completion", "choices": [choice], "usage": usage}
        return self.whole(200, self._about | body, {})

    async def play(self, script: Script) -> None:
        """Streams the script. The usage counts 100 prompt tokens, and 1 for each text or call."""
        if script and isinstance(error := script[0], HttpError):
            code = {} if error.code is None else {"code": error.code}
            self.whole(error.status, {"error": {"message": error.message, **code}}, error.headers)
            return
        self._head(200, "text/event-stream", {"transfer-encoding": "chunked"})
        self._delta({"role": "assistant", "content": None})
        reason, texts, calls, finished = None, 0, 0, False
        for item in script:
            await self._writer.drain()
            if item is CUT:
                return
            if isinstance(item, str):
                self._delta({"content": item})
                texts += 1
            elif isinstance(item, ToolCall):
                self._delta({"tool_calls": [{"index": calls, **_call(item)}]})
                calls += 1
            elif isinstance(item, Chunk):
                self._event(json.dumps(item.data))
                finished |= any(c.get("finish_reason") for c in item.data.get("choices") or ())
            elif isinstance(item, Finish):
                reason = item.reason
            else:
                await _wait(item)
        if not finished:
            self._delta({}, reason or ("tool_calls" if calls else "stop"))
            self._chunk([], usage=_usage(texts + calls))
        self._event("[DONE]")
        self._writer.write(b"0\r\n\r\n")
        await self._writer.drain()

    def _head(self, status: int, kind: str, headers: Mapping[str, str]) -> None:
        fields = {"content-type": kind, "connection": "close", **headers}
        lines = [f"HTTP/1.1 {status} Scripted", *(f"{k}: {v}" for k, v in fields.items()), "", ""]
        self._writer.write("\r\n".join(lines).encode())

    def _delta(self, delta: dict[str, Any], reason: str | None = None) -> None:
        self._chunk([{"index": 0, "delta": delta, "finish_reason": reason}])

    def _chunk(self, choices: list[Any], **more: Any) -> None:
        base = self._about | {"object": "chat.completion.chunk"}
        self._event(json.dumps({**base, "choices": choices, **more}))

    def _event(self, data: str) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        body = f"data: {data}\n\n".encode()
        self._writer.write(b"%x\r\n%s\r\n" % (len(body), body))


def _call(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": json.dumps(call.args)}
    return {"id": f"call_{token_hex(8)}", "type": "function", "function": function}


def _usage(made: int) -> dict[str, int]:
    return {"prompt_tokens": 100, "completion_tokens": made, "total_tokens": 100 + made}


async def _wait(item: object) -> None:
    if isinstance(item, Pause):
        await asyncio.sleep(item.seconds)
    elif isinstance(item, asyncio.Event):
        await item.wait()
    elif callable(item):
        await item()
    else:
        raise TypeError(f"a script can't have {item!r} there")
