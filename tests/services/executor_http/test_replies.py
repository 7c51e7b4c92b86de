"""One attempt is one request, and its failure says whether a write was applied."""

import asyncio
import gzip
import socket
import tracemalloc
from uuid import UUID

import aiohttp
import pytest

from parl_executor_http.loading import load
from parl_schemas.errors import BadOutput, NotApplied, PermanentError, Refused, ToolError
from parl_schemas.settings import Settings
from tests.harness.waiting import until
from tests.services.executor_http.support import DROP, NOWHERE, call_of, reply, run


async def failure(tool, **fields):
    with pytest.raises((ToolError, PermanentError, BadOutput)) as raised:
        await run(tool, **fields)
    return raised.value


@pytest.mark.parametrize(
    ("status", "read", "write"),
    [
        *[(status, Refused, Refused) for status in (400, 401, 403, 404, 409, 422, 505)],
        *[(status, NotApplied, NotApplied) for status in (421, 425, 429)],
        *[(status, ToolError, ToolError) for status in (408, 500, 502, 503, 504)],
        *[(status, Refused, ToolError) for status in (301, 302, 303, 307, 406, 424, 499, 501)],
    ],
)
async def test_a_status_says_what_became_of_the_call(tool, wire, status, read, write):
    wire.answer = reply(status, Location=f"{wire.url}/moved")
    assert type(await failure(await tool())) is read
    assert type(await failure(await tool(method="POST"))) is write
    assert type(await failure(await tool(method="POST", keyed=True), attempt=2)) is write
    assert [seen.target for seen in wire.seen] == ["/"] * 3


async def test_a_write_that_a_proxy_gave_up_on_is_not_sent_again(host, app, wire):
    wire.answer = reply(408, Retry_After="1")
    async with host.serve(app, http={"pay": {"url": wire.url, "method": "POST"}}) as client:
        assert (await client.run(plan="1. pay()")).steps[1].status == "UNKNOWN"
    assert len(wire.seen) == 1


async def test_a_replayed_refusal_is_the_last_word_on_its_key(tool, wire):
    wire.answer = reply(402, b'{"error":\n "declined"}', Idempotent_Replayed="true")
    error = await failure(await tool(method="POST", keyed=True), attempt=2, in_doubt=True)
    assert type(error) is PermanentError
    assert str(error) == f'POST {wire.url}: 402 Status: {{"error": "declined"}}'


@pytest.mark.parametrize(("replayed", "status"), [("true", "FAILED"), (None, "UNKNOWN")])
async def test_only_a_replayed_refusal_settles_a_doubt(host, app, wire, replayed, status):
    wire.answer = lambda _: reply(402, Idempotent_Replayed=replayed) if wire.seen[1:] else DROP
    pay = {"url": wire.url, "method": "POST", "keyed": True, "backoff_ms": 1}
    async with host.serve(app, http={"pay": pay}) as client:
        assert (await client.run(plan="1. pay()")).steps[1].status == status
    assert len(wire.seen) == (2 if replayed else 3)


async def test_a_table_may_name_statuses_that_leave_a_write_unapplied(tool, wire):
    wire.answer = reply(503)
    assert type(await failure(await tool(method="POST", not_applied=[503]))) is NotApplied


@pytest.mark.parametrize(
    ("status", "value", "kind", "wait"),
    [
        (429, "2", NotApplied, 2000),
        (403, "0.5", NotApplied, 500),
        (503, "Sun, 06 Nov 1994 08:49:37 GMT", ToolError, 7000),
        (503, "Sun Nov  6 08:49:37 1994", ToolError, 7000),
        (429, "Sunday, 06-Nov-94 08:00:00 GMT", NotApplied, 0),
        (429, "9" * 400, NotApplied, 86_400_000),
        *[(429, value, NotApplied, None) for value in ("soon", "nan", None)],
    ],
)
async def test_retry_after_is_seconds_or_a_date(tool, wire, status, value, kind, wait):
    wire.answer = reply(status, Retry_After=value, Date="Sun, 06 Nov 1994 08:49:30 GMT")
    error = await failure(await tool(method="POST"))
    assert (type(error), error.retry_after_ms) == (kind, wait)


async def test_a_write_that_never_connected_is_not_applied(tools, monkeypatch):
    async def hang_up(reader, writer):
        writer.close()

    async def resolve(self, host, *_, **__):
        if host == "slow.invalid":
            await asyncio.Event().wait()
        raise socket.gaierror(socket.EAI_NONAME, "no such name")

    monkeypatch.setattr(aiohttp.resolver.DefaultResolver, "resolve", resolve)
    async with await asyncio.start_server(hang_up, "127.0.0.1", 0) as server:
        no_tls = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        for url in (NOWHERE, no_tls, "http://gone.invalid", "http://slow.invalid"):
            write = (await tools(http={"t": {"url": url, "method": "POST"}}))["t"]
            error = await failure(write, timeout_ms=50)
            assert type(error) is NotApplied and "was not sent" in str(error)


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE", "POST"])
@pytest.mark.parametrize("answer", [DROP, b"not HTTP\r\n\r\n"])
async def test_a_request_on_a_dropped_connection_is_in_doubt_and_not_resent(
    tool, wire, method, answer
):
    endpoint = await tool(method=method)
    await run(endpoint)
    wire.answer = answer
    assert type(await failure(endpoint)) is ToolError
    assert (len(wire.seen), len(wire.connections)) == (2, 1)


async def test_the_key_is_the_calls_and_the_request_id_the_attempts(tool, wire):
    write = await tool(method="POST", keyed="PayPal-Request-Id")
    wire.answer = lambda seen: reply(X_Request_ID=f"proxy-7, {seen.headers['x-request-id']}")
    for attempt in (1, 2, 2):
        await run(write, attempt=attempt)
    keys = {s.headers[name] for s in wire.seen for name in ("idempotency-key", "paypal-request-id")}
    assert keys == {call_of(write).idempotency_key} and write.spec.keyed
    assert len({seen.headers["x-request-id"] for seen in wire.seen}) == 3


@pytest.mark.parametrize("status", [200, 400, 429])
async def test_a_reply_to_another_request_is_discarded(tool, wire, status):
    write = await tool(method="POST")
    await run(write)
    wire.answer = reply(status, b'"theirs"', X_Request_ID=wire.last.headers["x-request-id"])
    error = await failure(write)
    assert type(error) is ToolError and "theirs" not in str(error)


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize("own", ["req_1", UUID(int=7**45).hex, UUID(int=7**45), "a, b", ""])
async def test_a_servers_own_request_id_changes_nothing(tool, wire, method, own):
    endpoint = await tool(method=method)
    wire.answer = reply(X_Request_ID=own)
    assert await run(endpoint) == {}
    wire.answer = reply(429, X_Request_ID=own)
    assert type(await failure(endpoint)) is NotApplied
    assert UUID(wire.last.headers["x-request-id"]).version == 4


def as_to_the_first(wire):
    return lambda _: reply(X_Request_ID=str(UUID(wire.seen[0].headers["x-request-id"])).upper())


async def test_a_cached_reply_serves_the_same_read_and_no_other(tool, wire):
    table = {"parameters": {"region": {"type": "string?", "in": "header"}}}
    wire.answer = as_to_the_first(wire)
    for call in "12":  # Each has a pool of its own, as two executors do.
        assert await run(await tool("/{n}", **table), {"n": 1}, call=call) == {}
    for args in ({"n": 2}, {"n": 1, "region": "eu"}):
        error = await failure(await tool("/{n}", **table), args=args)
        assert "check_request_id = false" in str(error)
        assert await run(await tool("/{n}", check_request_id=False, **table), args) == {}


async def test_a_replayed_reply_serves_the_same_keyed_write_and_no_other(tool, wire):
    write = await tool(method="POST", keyed=True)
    wire.answer = as_to_the_first(wire)
    assert [await run(write, attempt=attempt) for attempt in (1, 2)] == [{}, {}]
    assert type(await failure(write, call="2")) is ToolError


@pytest.mark.parametrize(
    ("answer", "result"),
    [
        (reply(204, b""), None),
        (reply(201, b"\xef\xbb\xbf[1]", Content_Type="application/hal+json"), [1]),
        (reply(200, b"[1]", Content_Type=None), [1]),
        (reply(200, b"ok", Content_Type=None), "ok"),
        (reply(200, b"12", Content_Type="text/plain"), "12"),
        (reply(200, b"\xe9", Content_Type="text/plain; charset=latin-1"), "é"),
        (reply(200, gzip.compress(b"[2]", mtime=0), Content_Encoding="gzip"), [2]),
    ],
)
async def test_a_result_is_json_or_text_or_nothing(tool, wire, answer, result):
    wire.answer = answer
    assert await run(await tool()) == result


async def test_a_head_gives_the_headers(tool, wire):
    wire.answer = reply(200, b"", Content_Length=9, Content_Type=None, Set_Cookie="a=1")
    assert await run(await tool(method="HEAD")) == {"content-length": "9"}


@pytest.mark.parametrize(
    "answer",
    [
        reply(200, b"<html>"),
        reply(200, b"NaN"),
        reply(200, b"\x89PNG", Content_Type="image/png"),
        reply(200, b"1" * 101),
        reply(200, b"1" * 101, Content_Length=10**12),
        [reply(200, b"[1,", Content_Length=9), DROP],
    ],
)
async def test_a_write_with_an_unreadable_reply_is_known_to_be_applied(tool, wire, answer):
    wire.answer = answer
    assert type(await failure(await tool(method="POST"), max_result_bytes=100)) is BadOutput


async def test_a_read_whose_reply_is_cut_short_may_be_retried(tool, wire):
    wire.answer = [reply(200, b"[1,", Content_Length=9), DROP]
    assert type(await failure(await tool())) is ToolError


async def test_a_compressed_reply_is_not_inflated_past_the_limit(tool, wire):
    read = await tool()
    wire.answer = reply(200, gzip.compress(b"0" * 40_000_000), Content_Encoding="gzip")
    tracemalloc.start()
    try:
        error = await failure(read, max_result_bytes=100_000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "max_result_bytes" in str(error) and peak < 5_000_000


async def test_an_error_whose_body_stalls_keeps_its_meaning(tool, wire):
    wire.answer = reply(429, b"slow", Content_Length=99)
    assert type(await failure(await tool(method="POST"), timeout_ms=2000)) is NotApplied


async def test_calls_share_a_connection_but_no_cookies(tools, wire):
    url = wire.url.replace("127.0.0.1", "localhost")  # aiohttp keeps no cookies for an IP.
    both = await tools(http={"a": {"url": url}, "b": {"url": url}})
    wire.answer = reply(Set_Cookie="session=1")
    for name in "aab":
        await run(both[name])
    assert len(wire.connections) == 1
    assert not any("cookie" in seen.headers for seen in wire.seen)


async def test_hundreds_of_calls_are_in_flight_at_once(tool, wire):
    read, everyone = await tool(), asyncio.Barrier(250)

    async def together(seen):
        await everyone.wait()
        return reply()

    wire.answer = together
    for _ in range(2):
        await asyncio.gather(*(run(read) for _ in range(250)))


async def test_a_cancelled_calls_reply_never_reaches_the_next_call(tool, wire):
    read, release = await tool("/{n}"), asyncio.Event()

    async def late(seen):
        await release.wait()
        return reply(body=seen.target[1:].encode())

    wire.answer = late
    first = asyncio.create_task(run(read, {"n": 1}))
    await until(lambda: wire.seen)
    first.cancel()
    await asyncio.wait([first])
    release.set()
    assert await run(read, {"n": 2}) == 2


async def test_warming_opens_one_connection_and_sends_nothing(wire):
    tables = {"up": {"url": wire.url, "method": "POST"}, "down": {"url": NOWHERE}}
    async with load(Settings(http=tables)) as (up, down):
        await down.warm()
        await up.warm()
        await until(lambda: wire.connections)
        await up.warm()
        assert not wire.seen
        await run(up)
        await up.warm()
        await run(up)
        assert len(wire.connections) == 1
    await until(wire.connections[0].is_closing)
