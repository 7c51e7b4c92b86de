"""Mistakes in an agent's code get an error that says what to do, and no tool runs outside."""

import asyncio
import inspect
import logging
import logging.handlers
import random
import re
import socket
import subprocess
import sys
import threading
import time
import urllib.request
import uuid
from contextlib import suppress
from datetime import datetime
from functools import lru_cache, partial

import aiohttp
import pytest
from langchain_core.tools import tool as langchain_tool
from pydantic import BaseModel, Field, SecretStr

import parl
from tests.services.executor_python.agents.bench import Bench, charge, lookup, read, shop


def error_of(body, app=shop):
    async def job():
        result = body()
        return await result if inspect.iscoroutine(result) else None

    bench = Bench(job, app=app).go()
    assert bench.outcome.status == "FAILED"
    return bench.outcome.error


@pytest.mark.parametrize(
    "use",
    [
        lambda: lookup("a") and None,
        lambda: lookup("a") == "x",
        lambda: lookup("a").upper(),
        lambda: lookup("a")["x"],
        lambda: f"{lookup('a')}",
        lambda: 1 + lookup("a"),
        lambda: [lookup("a")],
        lambda: read(lookup("a")),
    ],
)
def test_a_sync_tool_must_be_awaited(use):
    assert "lookup is a tool, so an agent must await it" in error_of(use)


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server.getsockname()[1]
        with pytest.raises(BlockingIOError):
            server.accept()


async def with_aiohttp(port):
    async with aiohttp.ClientSession() as session:
        await session.get(f"http://127.0.0.1:{port}")


@pytest.mark.parametrize(
    "use",
    [
        lambda port: urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}"
        ),
        lambda port: socket.create_connection(("127.0.0.1", port)),
        lambda port: asyncio.open_connection("127.0.0.1", port),
        with_aiohttp,
        lambda port: subprocess.run([sys.executable, "-V"]),
        lambda port: threading.Thread(target=lookup, args=["a"]).start(),
        lambda port: asyncio.to_thread(lookup, "a"),
        lambda port: asyncio.Event().wait(),
    ],
)
def test_io_in_an_agent_is_refused_with_the_advice_to_make_it_a_tool(use, port):
    assert "make that a tool" in error_of(partial(use, port))


async def test_so_is_awaiting_what_belongs_to_the_process():
    future = asyncio.get_running_loop().create_future()

    async def body():
        await future

    assert "make that a tool" in await asyncio.to_thread(error_of, body)


def test_a_log_handler_may_use_the_network():
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        log = logging.Logger("shop")
        log.addHandler(handler := logging.handlers.SysLogHandler(server.getsockname()))

        async def job():
            log.warning("hello")

        assert Bench(job).outcome.status == "SUCCESS" and b"hello" in server.recv(100)
        handler.close()


def test_a_tool_that_has_no_wrapper_is_stopped_as_it_is_entered():
    app, ran = parl.App("shop"), []

    def plain(name=""):
        ran.append(name)

    async def awaited():
        ran.append("awaited")

    def by_call():
        ran.append("by_call")

    class Till:
        def pay(self):
            ran.append("pay")

    @app.tool(idempotent=True)
    @lru_cache
    def cached():
        ran.append("cached")

    @langchain_tool
    def wrapped() -> None:
        """From LangChain."""
        ran.append("wrapped")

    till = Till()
    app.add(plain, awaited, till.pay, wrapped, idempotent=False)
    app.tool(idempotent=False)(by_call)

    def swallowing():
        for _ in range(2):
            try:
                plain()
            except Exception:
                continue

    for use in (plain, awaited, by_call, till.pay, cached, lambda: wrapped.invoke({}), swallowing):
        assert "await parl.call_tool(" in error_of(use, app=app)

    async def job():
        await asyncio.gather(parl.call_tool(plain, {"name": "a"}), parl.call_tool(till.pay))

    assert Bench(job, app=app).go().made == ["plain a", "pay"] and not ran
    plain("outside")
    assert ran == ["outside"] and sys.getprofile() is None


async def spinning():
    task = asyncio.create_task(read("a"))
    while not task.done():
        await asyncio.sleep(0)


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda: charge(), "charge() needs name (test_mistakes.py:"),
        (lambda: charge("a", "b", "c"), "an agent gives it name, card"),
        (lambda: charge("a", name="b"), "got name twice"),
        (lambda: charge("a", idempotency_key="k"), "no parameter idempotency_key that an agent"),
        (lambda: charge(object()), "an argument is not JSON"),
        (lambda: parl.call_tool(print), "print is not a tool of this app"),
        (lambda: parl.call_tool("chrage"), "did you mean charge?"),
        (lambda: parl.receive(""), "name: it can't be empty"),
        (lambda: asyncio.sleep(0, float("nan")), "the answer is not JSON"),
        (lambda: read("bad"), "failed: out of order"),
        (sys.exit, "SystemExit"),
        (spinning, "the agent spins"),
    ],
)
def test_other_mistakes_are_named(use, cause, monkeypatch):
    monkeypatch.setattr("parl_executor_python.agents.loop._MAX_CALLBACKS", 100)
    assert cause in error_of(use)


def test_a_result_that_is_not_the_declared_type_is_an_error():
    async def job():
        await lookup("a")

    bench = Bench(job)
    bench.succeed(1, 5)
    assert "lookup does not fit its return type" in bench.go().outcome.error
    assert bench.outcome.agent.log.endswith(', in job: await lookup("a")\n')


def test_secrets_aliases_and_sets_reach_the_tool_as_they_were():
    class Login(BaseModel):
        user: str = Field(alias="userName")
        key: SecretStr

    async def job():
        await charge([Login(userName="a", key="hunter2"), SecretStr("4242"), set("dcba")])

    (call,) = Bench(job).pending
    assert call.args["name"] == [{"userName": "a", "key": "hunter2"}, "4242", ["a", "b", "c", "d"]]


def test_calls_that_would_differ_on_replay_are_warned_of_at_the_decorator(caplog):
    @parl.App("shop").agent
    async def job():
        time.sleep(random.random())
        return uuid.uuid4(), datetime.now(), time.time(), time.monotonic(), parl.now(), parl.uuid()

    found = sorted(re.findall("agent job: (.*)", caplog.text))
    assert [message.partition("(")[0] for message in found] == [
        *("datetime.now", "random.random", "time.sleep", "time.time", "uuid.uuid4")
    ]
    assert found[0].endswith("use parl.now(), or a tool") and "test_mistakes.py:" in caplog.text


async def needs_a_sku(sku: str): ...


async def keyed(idempotency_key: str = ""): ...


async def yields():
    yield


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (error_of, {}, "an agent is an `async def`"),
        (yields, {}, "an agent is an `async def`"),
        ("name", {}, "give its name as"),
        (keyed, {}, "an agent has parl.uuid()"),
        (spinning, {"name": "finish"}, "a word of the plan language"),
        (spinning, {"tools": "read"}, "tools is a list"),
        (spinning, {"tools": [print]}, "print is not a tool"),
        (spinning, {"shedule": "every 1s"}, "did you mean schedule?"),
        (spinning, {"timezone": "UTC"}, "it has none"),
        (spinning, {"schedule": "daily"}, "a cron line of five fields"),
        (needs_a_sku, {"schedule": "every 1s"}, "sku needs a default"),
    ],
)
def test_a_wrong_declaration_is_refused(function, options, cause):
    with pytest.raises(parl.ConfigError) as refused:
        parl.App("shop").agent(function, **options)
    assert cause in str(refused.value)


def test_outside_an_agent_its_functions_say_so():
    with pytest.raises(RuntimeError, match="only while PARL runs the agent"):
        parl.now()


def test_a_result_that_does_not_fit_its_type_cannot_be_caught_and_retried():
    async def job():
        for _ in range(3):
            with suppress(Exception):
                await charge("tea")

    bench = Bench(job)
    bench.succeed(1, {"no": "id"})
    assert "does not fit its return type" in bench.take_turns().outcome.error
    assert bench.made == ["charge tea", "refund"]


def test_a_secret_that_a_tool_returned_is_not_passed_on_as_stars():
    assert "only its stars" in error_of(lambda: charge("tea", card=SecretStr("*" * 10)))


def test_a_write_that_is_left_behind_is_named_in_the_log():
    async def job():
        task = asyncio.create_task(charge("tea"))
        await asyncio.sleep(0)
        return task.done()

    bench = Bench(job).go()
    assert bench.made == [] and 'without awaiting charge(name="tea")' in bench.outcome.agent.log
