"""A scripted model, behind a real OpenAI-compatible HTTP server on loopback."""

import asyncio
import json
from dataclasses import dataclass

CUT = object()  # Drops the connection.


@dataclass
class Finish:
    reason: str


@dataclass
class HttpError:
    status: int
    message: str


class ScriptedModel:
    """Each request takes the next script, or one from `responder(request)` if that is set.

    A script is a list of text chunks, events or coroutine functions to wait for, and perhaps
    CUT, a Finish or an HttpError.
    """

    def __init__(self, responder=None):
        self.responder = responder
        self.scripts = []
        self.requests = []
        self._tasks = set()

    def says(self, *script):
        self.scripts.append(script)

    @property
    def settings(self):
        return {"model": "scripted", "model_url": self.url}

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=2048)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/v1"
        return self

    async def __aexit__(self, *error):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _serve(self, reader, writer):
        task = asyncio.current_task()
        self._tasks.add(task)
        try:
            head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
            length = int(head.partition("content-length:")[2].split()[0])
            request = json.loads(await reader.readexactly(length))
            if self.responder:
                script = self.responder(request)
            else:
                self.requests.append(request)
                script = self.scripts.pop(0) if self.scripts else [HttpError(400, "no script left")]
            await self._play(script, writer)
        except (ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
            pass
        finally:
            self._tasks.discard(task)
            writer.close()

    async def _play(self, script, writer):
        def head(status, kind, framing):
            lines = [f"HTTP/1.1 {status} Scripted", f"content-type: {kind}", framing]
            writer.write("\r\n".join([*lines, "connection: close", "", ""]).encode())

        def event(data):
            body = f"data: {data}\n\n".encode()
            if writer.is_closing():
                raise ConnectionResetError
            writer.write(b"%x\r\n%s\r\n" % (len(body), body))

        def chunk(choices, **more):
            base = {"id": "1", "object": "chat.completion.chunk", "created": 0, "model": "scripted"}
            event(json.dumps({**base, "choices": choices, **more}))

        if script and isinstance(script[0], HttpError):
            body = json.dumps({"error": {"message": script[0].message}}).encode()
            head(script[0].status, "application/json", f"content-length: {len(body)}")
            writer.write(body)
            return
        head(200, "text/event-stream", "transfer-encoding: chunked")
        chunk([{"index": 0, "delta": {"role": "assistant", "content": None}}])
        reason, tokens = "stop", 0
        for item in script:
            await writer.drain()
            if item is CUT:
                return
            if isinstance(item, str):
                chunk([{"index": 0, "delta": {"content": item}}])
                tokens += 1
            elif isinstance(item, Finish):
                reason = item.reason
            else:
                await (item.wait() if isinstance(item, asyncio.Event) else item())
        chunk([{"index": 0, "delta": {}, "finish_reason": reason}])
        chunk([], usage={"prompt_tokens": 100, "completion_tokens": tokens, "total_tokens": 0})
        event("[DONE]")
        writer.write(b"0\r\n\r\n")
        await writer.drain()
