"""`parl up`, with a real Prometheus that has the files in deploy/. The model is scripted.

Each of the five alerts fires here for a real cause. A second Prometheus reads made-up histories,
to show where each rule's threshold lies.
"""

import asyncio
import json
import math
import os
import re
import signal
import time
from collections import namedtuple
from pathlib import Path
from secrets import token_hex

import pytest
import yaml
from redis import Redis

import parl
from parl.testing import ScriptedModel
from parl_schemas.topics import Topics
from tests.cli.shell import Shell
from tests.client.stack.watching import descendants
from tests.harness.fleet import ROOT, Fleet
from tests.harness.waiting import until
from tests.services.executor_wasm import wat
from tests.system.metrics import histories
from tests.system.metrics.support import DEPLOY, Prometheus, scrape, status_of

PROJECT = """
app = "tests.system.metrics.tools:app"
lease_ms = 1000
session_timeout_ms = 2000
connect_timeout_ms = 20000
gateway_port = 0

[wasm.bomb]
module = "bomb.wasm"
idempotent = true
wasm_memory_limit_mb = 9
max_exec_time_ms = 10000
"""
SERVICES = {"orchestrator", "planner", "executor-python", "executor-wasm", "gateway"}
DASHBOARD = json.loads((DEPLOY / "grafana" / "parl.json").read_text())

Stack = namedtuple("Stack", "folder up fleet redis addresses model client prometheus")


@pytest.fixture(scope="module")
async def rules(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rules")
    async with histories.served(folder / "targets.json"):
        with Prometheus(folder) as prometheus:
            yield prometheus


@pytest.fixture(scope="module")
async def stack(tmp_path_factory, kafka, rules):
    """`rules` starts now too, as a Prometheus takes five seconds to notice its targets."""
    folder = tmp_path_factory.mktemp("up")
    (folder / "parl.toml").write_text(PROJECT)
    (folder / "bomb.wasm").write_bytes(wat.agent(wat.BOMB))
    targets = folder / ".parl" / ".stack" / "targets.json"
    fleet = {"kafka": kafka.address, "topic_prefix": f"t{token_hex(4)}"}
    async with ScriptedModel() as model:
        with (
            Shell(folder, **fleet, **model.settings) as shell,
            Prometheus(targets.parent) as prometheus,
        ):
            up = shell.python("-m", "tests.system.metrics.up", "up")
            await asyncio.to_thread(up.prints, "is ready")
            redis = re.search("PARL_REDIS=(.*)", up.out)[1]
            addresses = {
                g["labels"]["service"]: g["targets"][0] for g in json.loads(targets.read_text())
            }
            async with parl.connect(**fleet, connect_timeout_ms=20_000) as client:
                yield Stack(folder, up, fleet, redis, addresses, model, client, prometheus)


def value(stack, service, name, **labels):
    samples = scrape(stack.addresses[service])
    return next((s.value for s in samples if (s.name, s.labels) == (name, labels)), None)


async def test_every_service_has_probes_and_documented_metrics_with_bounded_labels(stack):
    assert set(stack.addresses) == SERVICES
    unknown = await stack.client.run(plan="1. secret_tool()", tenant="secret", request_id="secret")
    assert unknown.status == "FAILED"
    assert status_of(stack.addresses["gateway"], "/runs/secret") == 404
    manual = (ROOT / "docs/reference/metrics.md").read_text()
    for address in stack.addresses.values():
        assert status_of(address, "/healthz") == status_of(address, "/readyz") == 200
        samples = [sample for sample in scrape(address) if sample.name.startswith("parl_")]
        assert samples and "secret" not in str(samples)
        names = {re.sub("_seconds_.*", "_seconds", sample.name) for sample in samples}
        assert not [name for name in names if name not in manual and not name.endswith("_created")]


# Early, as its restarts fill the time in which Prometheus finds its targets.
async def test_a_write_cut_short_by_a_crash_lowers_the_recovery_rate(stack):
    def rate():
        return value(stack, "orchestrator", "parl_dag_recovery_rate_percent")

    assert rate() == 100
    plans = ['1. held("crash")'] * 3 + ["1. pay()"]
    runs = [await stack.client.submit(plan=plan) for plan in plans]
    await until((stack.folder / "paying").exists)
    fleet = Fleet(stack.fleet["kafka"], stack.redis, stack.folder)
    changelog = Topics(stack.fleet["topic_prefix"]).changelog

    async def saved():
        keys = str([key for key, _ in await fleet.read(changelog)])
        return all(run.request_id in keys for run in runs)

    await until(saved)
    for pid in descendants(stack.up.process.pid):
        words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
        if {"orchestrator", "executor-python"} & set(words):
            os.kill(pid, signal.SIGKILL)
    (stack.folder / "crash").touch()

    assert [(await run.result()).steps[1].status for run in runs] == ["SUCCESS"] * 3 + ["UNKNOWN"]
    assert rate() == 75  # On the port that the dead one had.
    assert value(stack, "orchestrator", "parl_orchestrator_unknown_steps_total") == 1
    await stack.prometheus.fires("ParlRecoveryRateLow")


async def test_each_rule_fires_on_its_side_of_the_threshold_only(rules):
    (group,) = yaml.safe_load((DEPLOY / "prometheus" / "alerts.yml").read_text())["groups"]
    assert {rule["alert"] for rule in group["rules"]} == {*histories.CASES, "ParlServiceDown"}
    for rule in group["rules"]:
        assert rule["annotations"]["runbook"] == f"docs/operations.md#{rule['alert'].lower()}"

    for alert, (_, loud, _) in histories.CASES.items():
        await rules.fires(alert)
        alerts = (await rules.api("alerts"))["alerts"]  # With those that are only pending.
        assert {a["labels"]["case"] for a in alerts if a["labels"]["alertname"] == alert} == set(
            loud
        )

    async def only_the_failing_one_is_down():
        """The other is served by this process, which may miss a scrape."""
        return [a["labels"]["service"] for a in await rules.firing("ParlServiceDown")] == [
            "failing"
        ]

    await until(only_the_failing_one_is_down)


async def test_runs_that_pile_up_lengthen_the_queue(stack):
    def queue():
        return value(stack, "orchestrator", "parl_orchestrator_dag_queue_length")

    assert queue() == 0
    runs = await asyncio.gather(*(stack.client.submit(plan='1. held("pile")') for _ in range(501)))
    alert = await stack.prometheus.fires("ParlDagQueueLong")
    assert alert["annotations"]["summary"].endswith("has 501 unfinished runs")
    (stack.folder / "pile").touch()
    await asyncio.gather(*(run.result() for run in runs))
    assert queue() == 0


async def test_a_slow_tool_a_memory_bomb_and_a_refusing_redis_each_set_off_an_alert(stack):
    def readings():
        return [
            value(stack, "executor-python", "parl_executor_tool_p95_latency_ms", tool="nap"),
            value(stack, "executor-wasm", "parl_wasm_instance_oom_count"),
            value(stack, "executor-python", "parl_redis_state_read_error_total"),
        ]

    p95, ooms, slow_reads = readings()
    assert (p95, ooms) == (None, 0)
    slow = await stack.client.run(plan="1. nap(250)")
    assert "the limit is 9 MB" in (await stack.client.run(plan="1. bomb()")).error
    with Redis.from_url(stack.redis) as redis:
        redis.execute_command("ACL SETUSER default -mget")
        try:
            run = await stack.client.submit(plan="1. cached()")
            await until(
                lambda: value(stack, "executor-python", "parl_executor_calls_total", tool="cached")
            )
        finally:
            redis.execute_command("ACL SETUSER default +mget")
    assert (await run.result()).status == "SUCCESS"

    p95, ooms, errors = readings()
    assert p95 == pytest.approx(slow.steps[1].duration_ms, rel=0.05)
    assert ooms == 1 and errors > slow_reads
    await stack.prometheus.fires("ParlToolSlow", tool="nap")
    await stack.prometheus.fires("ParlWasmOutOfMemory", service="executor-wasm")
    await stack.prometheus.fires("ParlRedisReadErrors", service="executor-python")


async def test_every_query_of_the_dashboard_gives_data(stack):
    await until(lambda: stack.prometheus.query(f"sum(up) == {len(SERVICES)}"))
    await stack.client.run(plan="1. flaky()")
    stack.model.says("1. flaky()\n2. finish($1)")
    assert (await stack.client.run("Try")).status == "SUCCESS"
    await stack.client.run(plan="1. flaky()\n2. flaky() after $1\n3. flaky() after $2")

    async def numbers(target):
        """As Grafana would ask, with its variables filled in."""
        query, now = re.sub(r"\$__(rate_interval|range)\b", "1m", target["expr"]), time.time()
        if target.get("instant"):
            found = [
                row | {"values": [row["value"]]} for row in await stack.prometheus.query(query)
            ]
        else:
            span = {"start": now - 60, "end": now, "step": 1}
            found = (await stack.prometheus.api("query_range", query=query, **span))["result"]
        labels = re.findall(r"{{(\w+)}}", target["legendFormat"])
        return {
            " ".join(row["metric"][label] for label in labels): float(row["values"][-1][1])
            for row in found
            if not math.isnan(float(row["values"][-1][1]))
        }

    targets = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]
    await asyncio.gather(*(until(lambda target=target: numbers(target)) for target in targets))

    async def heat():
        (panel,) = [panel for panel in DASHBOARD["panels"] if panel["type"] == "heatmap"]
        rows = await numbers(panel["targets"][0])
        return rows["3"] and rows

    rows = await until(heat)
    assert len(rows) == 10 and rows["1"] > 0 and rows["50"] == 0
