"""A full gateway, and callers that are slow."""

import asyncio
import socket
from urllib.parse import urlsplit

from parl_gateway import bodies
from tests.harness.waiting import until
from tests.services.gateway.inloop import SECRET, gateway_on, next_event

PLAN = {"plan": "1. finish(1)"}


def admitted(send):
    async def is_taken():
        return (await send()).status != 429

    return until(is_taken)


async def test_too_many_requests_get_429_and_probes_still_answer(engine):
    async with gateway_on(engine, gateway_max_requests=1) as gateway:
        path = await gateway.start("1. pay(1)")
        async with gateway.open("GET", f"{path}/events") as stream:
            await next_event(stream)
            answer = await gateway.post("/runs", PLAN, "refused")
            assert "gateway_max_requests" in answer.refusal(429)
            assert answer.headers["Retry-After"] == "1"
            await gateway.read("/readyz")
        await admitted(lambda: gateway.get("/me"))  # A reader that hangs up frees its place.
        (await gateway.get("/runs/refused")).refusal(404)


async def test_too_many_runs_get_429_and_one_tenant_fills_only_half(engine):
    async with gateway_on(engine, gateway_max_runs=2, jwt_secret=SECRET) as gateway:
        first, second, third = map(gateway.of, ("first", "second", "third"))
        path = await first.start("1. pay(1)")
        assert "1 of your unfinished runs" in (await first.post("/runs", PLAN)).refusal(429)
        await second.start("1. pay(1)")
        assert "gateway_max_runs" in (await third.post("/runs", PLAN)).refusal(429)
        assert (await first.post(f"{path}/cancel")).status == 202
        await admitted(lambda: third.post("/runs", PLAN))


async def test_a_request_that_is_sent_again_takes_no_second_place(engine):
    async with gateway_on(engine, gateway_max_runs=2) as gateway:
        await asyncio.gather(*(gateway.start("1. pay(1)", "again") for _ in range(2)))
        await gateway.start("1. pay(2)")
        (await gateway.post("/runs", PLAN)).refusal(429)
        await gateway.start("1. pay(1)", "again")


async def test_a_run_that_only_waits_stops_counting(engine):
    async with gateway_on(engine, gateway_max_runs=1, business_timeout_ms=50) as gateway:
        path = await gateway.start("1. pay(1)")
        await admitted(lambda: gateway.post("/runs", PLAN))
        await gateway.once(path, "WAITING")


def connect(gateway, request):
    raw = socket.socket()
    raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    raw.connect(("127.0.0.1", urlsplit(gateway.url).port))
    raw.sendall(request.replace("\n", "\r\n").encode())
    return raw


async def test_a_reader_that_reads_nothing_holds_up_nobody(engine):
    # Each approval shows its arguments, so the stream is far more than any socket buffers.
    lines = [f'1. echo("{"x" * 50_000}")', '2. gate("slow")']
    lines += [f"{number}. pay($1) after $2" for number in range(3, 243)]
    async with gateway_on(engine) as gateway:
        path = await gateway.start("\n".join(lines))
        with connect(gateway, f"GET {path}/events HTTP/1.0\nHost: localhost\n\n") as slow:
            await asyncio.to_thread(slow.recv, 1, socket.MSG_PEEK)
            engine.gates["slow"].set()
            await gateway.once(path, "WAITING")
            await gateway.post(f"{path}/cancel")
            events = await gateway.events(path)
            assert events[-1][1]["status"] == "CANCELLED"
            assert (await gateway.run("1. finish(1)"))["answer"] == 1
            slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
            with slow.makefile("rb") as stream:
                late = await asyncio.to_thread(stream.read)
    assert len(late) > 10_000_000 and late.count(b"\nevent: ") == len(events)


async def test_a_body_that_stops_coming_is_given_up(engine, monkeypatch):
    monkeypatch.setattr(bodies, "SILENCE_S", 0.05)
    head = "POST /runs HTTP/1.1\nHost: localhost\nContent-Type: application/json\n"
    async with gateway_on(engine) as gateway:
        with connect(gateway, f"{head}Content-Length: 9\n\n{{") as raw:
            assert await asyncio.to_thread(raw.recv, 12) == b"HTTP/1.1 408"
