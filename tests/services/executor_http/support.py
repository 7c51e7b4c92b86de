"""A server that shows each request's bytes and answers as told, and short ways to call a tool."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass

from parl_schemas.messages import Call

NOWHERE = "http://127.0.0.1:1"
DROP = object()
"""As a reply: close the connection without a word."""


@dataclass
class Seen:
    method: str
    target: str
    headers: dict
    body: bytes


def reply(status=200, body=b"{}", **headers):
    """Header names have _ for -. A value of None leaves that header out."""
    usual = {"Content_Type": "application/json", "Content_Length": len(body)}
    lines = [f"{k.replace('_', '-')}: {v}" for k, v in (usual | headers).items() if v is not None]
    return "\r\n".join([f"HTTP/1.1 {status} Status", *lines, "", ""]).encode() + body


class Wire:
    def __init__(self, tls=None):
        self._tls = tls
        self.seen, self.connections = [], []
        self.answer = reply()
        """Bytes, DROP, a list of those to send in turn, or a function of the request."""

    async def __aenter__(self):
        self._server = await asyncio.start_server(
            self._serve, "127.0.0.1", 0, backlog=1024, ssl=self._tls
        )
        scheme = "https" if self._tls else "http"
        self.url = f"{scheme}://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for writer in self.connections:
            writer.transport.abort()

    @property
    def last(self):
        return self.seen[-1]

    async def _serve(self, reader, writer):
        self.connections.append(writer)
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while not writer.is_closing():
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {k.lower(): v.strip() for k, _, v in (x.partition(":") for x in lines)}
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                self.seen.append(seen := Seen(*first.split()[:2], headers, body))
                answer = self.answer(seen) if callable(self.answer) else self.answer
                answer = await answer if asyncio.iscoroutine(answer) else answer
                for part in answer if isinstance(answer, list) else [answer]:
                    writer.close() if part is DROP else writer.write(part)
        writer.close()


def call_of(tool, args=None, **fields):
    """A call as the run machine would dispatch it."""
    usual = {
        "request_id": "run",
        "tenant": "default",
        "call": "1",
        "step": 1,
        "attempt": 1,
        "app": "tools",
        "tool": tool.spec.name,
        "args": args or {},
        "timeout_ms": 60_000,
        "max_result_bytes": 1_000_000,
        "created_at": 0,
        "dispatched_at": 0,
        "ledgered": tool.spec.profile.ledgered,
        "repeatable": tool.spec.repeatable,
    }
    return Call(**usual | fields)


async def run(tool, args=None, **fields):
    return await tool.bind(call_of(tool, args, **fields))()


def description(paths, version="3.0.3", **more):
    return {"openapi": version, "info": {"title": "Test", "version": "1"}, "paths": paths} | more


def content(schema, media_type="application/json", **more):
    return {"content": {media_type: {"schema": schema} | more}, "required": True}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def save(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(document if isinstance(document, str) else json.dumps(document))
    return str(path)
