"""What each metric counts. They are this process's, so the tests look at changes."""

import asyncio
import socket
from secrets import token_hex
from time import monotonic

import pytest

import parl
from parl.stack.ports import free_port
from parl_executor.calls.meters import _rounded
from parl_infra.blobs import Blobs
from parl_infra.redis.store import RedisStore
from parl_infra.telemetry import probes
from parl_orchestrator import metrics
from parl_schemas.catalog import Catalogs
from parl_schemas.errors import ConfigError, Unreachable
from parl_schemas.messages import Blob
from parl_schemas.records import Cancel
from parl_schemas.settings import Settings
from tests.harness.patience import be_patient
from tests.harness.waiting import reaches, until
from tests.services.executor_wasm import wat
from tests.system.metrics.support import here, status_of


def since_now(name, **labels):
    before = here(name, **labels) or 0
    return lambda: here(name, **labels) - before


async def test_runs_are_counted_by_status_and_depth_and_attempts_by_tool(app):
    @app.tool(idempotent=True, timeout_ms=20, retries=1, backoff_ms=1)
    async def stuck():
        await asyncio.Future()

    @app.tool(idempotent=True, cache_ttl_ms=60_000)
    async def same(n: int):
        return n

    failed = since_now("parl_orchestrator_runs_total", status="FAILED")
    deep = since_now("parl_orchestrator_run_duration_seconds_count", depth="7")
    seconds = since_now("parl_orchestrator_run_duration_seconds_sum", depth="7")
    async with parl.connect(app, data_dir=":memory:") as client:
        await client.run(plan="1. stuck()")
        chain = await client.run(
            plan="1. same(0)\n" + "".join(f"{n + 1}. same(${n})\n" for n in range(1, 6))
        )
        names = ("calls", "errors", "timeouts", "retries")
        assert [here(f"parl_executor_{n}_total", tool="stuck") for n in names] == [2, 2, 2, 1]
        assert [here(f"parl_executor_{n}_total", tool="same") for n in names] == [1, 0, 0, 0]
        assert here("parl_executor_call_duration_seconds_bucket", tool="stuck", le="0.01") == 0
        assert here("parl_executor_call_duration_seconds_bucket", tool="stuck", le="300.0") == 2
    assert (failed(), deep()) == (1, 1)
    assert seconds() == pytest.approx((chain.ended_at - chain.created_at) / 1000)
    assert here("parl_executor_calls_total", tool="stuck") is None


async def test_runs_that_wait_for_a_person_or_sleep_are_not_in_the_queue(app):
    @app.tool(idempotent=False, approval=True)
    async def refund():
        await asyncio.Future()

    queued = since_now("parl_orchestrator_dag_queue_length")
    awaiting = since_now("parl_orchestrator_runs_awaiting_approval")
    async with parl.connect(app, data_dir=":memory:", drain_timeout_ms=1) as client:
        await client.deploy("sleeper", wat.agent([wat.sleep(1, 600_000)]), version="1")
        await reaches(await client.submit(agent="sleeper", intent={}), 1, "RUNNING")
        run = await client.submit(plan="1. refund()")
        await reaches(run, 1, "WAITING")
        assert (queued(), awaiting()) == (0, 1)
        await run.approve(1)
        await reaches(run, 1, "RUNNING")
        assert (queued(), awaiting()) == (1, 0)
    assert queued() == 0


async def test_a_resumed_run_is_lost_to_its_time_limit_but_not_to_a_tools_failure(app, tmp_path):
    resumed = asyncio.Event()

    @app.tool(idempotent=True)
    async def find(fate: str):
        await resumed.wait()
        if fate == "refused":
            raise parl.PermanentError("sold out")

    @app.tool(idempotent=True, approval=True)  # Its clock stops until it is resumed and approved.
    async def late():
        await asyncio.Future()

    counts = [since_now("parl_dag_recoveries_total", result=r) for r in ("recovered", "lost")]
    fates = ("fine", "refused", "late")
    async with parl.connect(app, data_dir=tmp_path, business_timeout_ms=50) as client:
        await client.submit(plan="1. late()", request_id="late")
    async with parl.connect(app, data_dir=tmp_path) as client:
        for fate in fates[:2]:
            await client.submit(plan=f'1. find("{fate}")', request_id=fate)
    resumed.set()
    async with parl.connect(app, data_dir=tmp_path) as client:
        await (await client.get("late")).approve(1)
        errors = [(await (await client.get(fate)).result()).error for fate in fates]
        await client.run(plan='1. find("new")')
    assert errors[0] is None and "sold out" in errors[1] and "timed out" in errors[2]
    assert [count() for count in counts] == [2, 1]


def test_the_recovery_rate_is_of_the_last_hour(monkeypatch):
    def at(minutes):
        monkeypatch.setattr(metrics, "monotonic", lambda: monotonic() + 60 * minutes)

    recoveries = metrics.Recoveries()
    recoveries.add(False)
    at(30)
    for recovered in (True, True, True, False):
        recoveries.add(recovered)
    rates = []
    for minutes in (30, 61, 91):
        at(minutes)
        rates.append(recoveries.percent())
    assert rates == [60, 75, 100]


async def test_model_calls_are_counted_by_their_end(app, model):
    calls = {e: since_now("parl_planner_model_calls_total", end=e) for e in ("stop", "dropped")}
    tokens = since_now("parl_planner_model_tokens_total", kind="completion")
    running = since_now("parl_planner_model_calls_running")
    model.says("1. finish(7)")
    model.says(asyncio.Event())
    async with parl.connect(app, data_dir=":memory:", **model.settings) as client:
        outcome = await client.run("Seven?")
        run = await client.submit("And now?")
        await until(lambda: len(model.requests) == 2)
        assert running() == 1
        await run.cancel()
        await until(calls["dropped"])
    assert (calls["stop"](), running()) == (1, 0)
    assert tokens() == outcome.usage.completion_tokens > 0


async def test_a_miss_is_no_read_error_but_a_dead_redis_and_a_lost_value_are(redis, monkeypatch):
    be_patient(monkeypatch.setattr)
    reads, writes = (since_now(f"parl_redis_state_{a}_error_total") for a in ("read", "write"))
    settings = Settings(topic_prefix=f"t{token_hex(4)}")
    live = RedisStore(redis.address, settings)
    assert await live.get("nothing") is None and reads() == 0
    blob = Blob(request_id="r", digest="0" * 64, size=9, instead=Cancel(request_id="r"))
    assert await Blobs(live, settings, Catalogs()).get(blob) is None and reads() == 1
    await live.close()

    dead = RedisStore(f"redis://127.0.0.1:{free_port()}", settings)
    await dead.get("key")
    await dead.put("key", b"value", 1000)
    with pytest.raises(Unreachable):
        await dead.check()
    assert (reads(), writes()) == (3, 1)
    swap = asyncio.create_task(dead.swap("key", None, b"value", 1000))
    await until(lambda: reads() > 3)
    swap.cancel()
    await dead.close()


def test_a_latency_is_rounded_up_a_little_and_never_past_a_round_number():
    assert all(ms <= _rounded(ms) < ms * 1.05 for ms in range(1, 30_000))
    assert all(_rounded(ms) == ms for ms in (0, 100, 150, 200, 250, 500, 1000, 2000, 30_000))


async def test_a_service_is_alive_before_it_is_ready():
    port, ready = free_port(), asyncio.Event()

    async def statuses():
        paths = ("/healthz", "/readyz", "/metrics", "/other")
        return [await asyncio.to_thread(status_of, f"127.0.0.1:{port}", path) for path in paths]

    async with probes.serving(Settings(metrics_port=port), ready.is_set):
        assert await statuses() == [200, 503, 200, 404]
        ready.set()
        assert await statuses() == [200, 200, 200, 404]


async def test_a_busy_metrics_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        with pytest.raises(ConfigError, match=f"127.0.0.1:{port}: the port is busy; set metrics_"):
            async with probes.serving(Settings(metrics_port=port), bool):
                pass
