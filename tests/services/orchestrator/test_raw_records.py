"""The orchestrator from outside: raw JSON in, raw JSON out, on real Kafka."""

import asyncio
import json
import subprocess
from itertools import count
from zlib import crc32

import pytest
from aiokafka import AIOKafkaProducer

from parl_infra.kafka.cluster import partition_of
from tests.harness.waiting import until

PARTITIONS = 4
ADD = {
    "name": "add",
    "parameters": {"type": "object", "properties": {"a": {}, "b": {}}},
    "profile": {"idempotent": True},
}


@pytest.fixture
async def fleet(fleet):
    """An orchestrator, and a tool `add` that only the test serves."""
    # A session that lapsed would have it send records again, and the tests count them.
    await fleet.serve("orchestrator", unserved_timeout_ms=600_000, session_timeout_ms=30_000)
    await fleet.produce(
        fleet.topics.catalog, "sums", {"type": "app", "app": "sums", "tools": [ADD]}
    )
    async with fleet.connect() as client:  # The orchestrator reads the catalog on its own time.

        async def knows_add():
            outcome = await client.run(plan="1. add(1, 2, 3)", request_id=f"probe{next(probes)}")
            return "too many" in outcome.error

        probes = count()
        await until(knows_add)
    return fleet


def submit(id, plan):
    return {"v": 1, "type": "submit", "request_id": id, "plan": plan}


def result(call, output):
    names = {key: call[key] for key in ("request_id", "call", "attempt")}
    return {"v": 1, "type": "result", **names, "output": output}


async def changelog(fleet):
    """What compaction would leave, by name within the epoch."""
    latest = dict(await fleet.read(fleet.topics.changelog))
    return {key.partition("/")[2]: value for key, value in latest.items() if value}


async def test_a_run_goes_through_the_tool_changelog_and_outcome_topics(fleet):
    topics = fleet.topics
    await fleet.produce(topics.runs, "r", submit("r", "1. add(1, 2)\n2. add($1, 10)"))
    (first,) = await fleet.values(topics.tool("add"), "r")
    assert (first["v"], first["args"], first["attempt"]) == (1, {"a": 1, "b": 2}, 1)

    async def snapshot():
        run = (await changelog(fleet)).get("default/r", {}).get("run", {})
        return "calls" in run and run

    assert (await until(snapshot))["calls"]["1"]["status"] == "RUNNING"

    await fleet.produce(topics.runs, "r", result(first, 3), result(first, 999), submit("r", "x"))
    calls = await fleet.values(topics.tool("add"), "r", 2)
    (second,) = [call for call in calls if call["step"] == 2]
    assert second["args"] == {"a": 3, "b": 10}
    await fleet.produce(topics.runs, "r", result(second | {"attempt": 2}, 0), result(second, 13))
    (outcome,) = await fleet.values(topics.outcomes, "r")
    assert (outcome["v"], outcome["status"], outcome["answer"]) == (1, "SUCCESS", 13)

    async def only_a_mark_is_left():
        entries = await changelog(fleet)
        marks = [run for name in entries if "#done" in name for run in entries[name]["runs"]]
        return "default/r" not in entries and "default/r" in marks

    await until(only_a_mark_is_left)
    keys = [key for key, _ in await fleet.read(topics.changelog)]
    epoch = next(key for key in keys if key.endswith("/default/r")).partition("/")[0]
    assert f"{epoch}/#" in keys[keys.index(f"{epoch}/default/r") :]  # The marker comes after.

    # Neither the same submit nor a late result starts it again.
    again = submit("r", "1. add(1, 2)\n2. add($1, 10)")
    await fleet.produce(topics.runs, "r", again, result(second, 14))
    await finishes(fleet, same_partition_as="r")
    assert len(await fleet.values(topics.outcomes, "r")) == 1
    assert len(await fleet.values(topics.tool("add"), "r")) == 2


async def finishes(fleet, same_partition_as):
    """A run behind whatever that partition already holds."""
    wanted = partition_of(same_partition_as.encode(), PARTITIONS)
    id = next(f"n{n}" for n in count() if partition_of(b"n%d" % n, PARTITIONS) == wanted)
    await fleet.produce(fleet.topics.runs, id, submit(id, "1. finish('through')"))
    assert (await fleet.values(fleet.topics.outcomes, id))[0]["answer"] == "through"


async def test_kcat_can_stream_a_plan_though_it_partitions_in_another_way(fleet):
    ids = (f"kcat-{n}".encode() for n in count())
    id = next(i for i in ids if crc32(i) % PARTITIONS != partition_of(i, PARTITIONS)).decode()
    tokens = {"type": "tokens", "request_id": id, "stream": "s"}
    records = [
        {"type": "submit", "request_id": id, "streamed": True},
        tokens | {"seq": 0, "text": '[TOOL_START:add] {"a": 2'},
        tokens | {"seq": 1, "text": ', "b": 3} [TOOL_END]', "end": "stop"},
    ]
    lines = "".join(f"{id}|{json.dumps(record)}\n" for record in records)
    command = ["kcat", "-P", "-b", fleet.settings["kafka"], "-t", fleet.topics.runs, "-K", "|"]
    await asyncio.to_thread(subprocess.run, command, input=lines.encode(), check=True)

    (call,) = await fleet.values(fleet.topics.tool("add"), id)
    await fleet.produce(fleet.topics.runs, id, result(call, sum(call["args"].values())))
    assert (await fleet.values(fleet.topics.outcomes, id))[0]["answer"] == 5
    logged = await fleet.values(fleet.topics.runs, id)
    assert [record["type"] for record in logged].count("submit") == 2  # It was forwarded.


async def test_an_unreadable_record_is_a_dead_letter_and_stalls_nothing(fleet):
    deep = json.loads("[" * 150 + "]" * 150)
    bad = {
        "Invalid JSON": b"\xff not json",
        "EOF": None,
        "v: Input should be 1": submit("x", "1. finish(1)") | {"v": 2},
        "does not match any of the expected tags": {"type": "explode", "request_id": "x"},
        "give a question or a plan": {"type": "submit", "request_id": "x"},
        "recursion limit": b"[" * 100_000,
        "nested more than 64": result({"request_id": "x", "call": "1", "attempt": 1}, deep),
    }
    await fleet.produce(fleet.topics.runs, "x", *bad.values())
    await finishes(fleet, same_partition_as="x")
    letters = await fleet.values(fleet.topics.dead, "x", len(bad))
    for reason, letter in zip(bad, letters, strict=True):
        assert reason in letter["reason"]
    assert (letters[0]["topic"], letters[0]["value"]) == (fleet.topics.runs, "\\xff not json")


async def test_workers_dead_letter_what_they_cannot_read(fleet):
    await fleet.serve("executor-python", "planner", app="tests.harness.tools:app")
    for topic in (fleet.topics.tool("read"), fleet.topics.plan_requests):
        for partition in range(PARTITIONS):
            await fleet.produce(topic, "x", b"{", partition=partition)
    assert len(await fleet.values(fleet.topics.dead, "x", 2 * PARTITIONS)) == 2 * PARTITIONS
    async with fleet.connect() as client:
        assert (await client.run(plan="1. read('a')")).answer == "read a"
        assert "set PARL_MODEL" in (await client.run("Anyone?")).error


async def test_the_gaps_that_a_transaction_leaves_in_the_offsets_stall_nothing(fleet):
    options = {"bootstrap_servers": fleet.settings["kafka"], "transactional_id": fleet.topics.runs}
    async with AIOKafkaProducer(**options) as producer, producer.transaction():
        await producer.send(
            fleet.topics.runs, json.dumps(submit("t", "1. finish(1)")).encode(), b"t"
        )
    assert (await fleet.values(fleet.topics.outcomes, "t"))[0]["answer"] == 1
    await finishes(fleet, same_partition_as="t")


async def test_a_tool_that_no_executor_serves_says_so(fleet):
    (executor,) = await fleet.serve("executor-python", app="tests.harness.tools:app")
    await asyncio.to_thread(executor.stop)
    async with fleet.connect(unserved_timeout_ms=600) as client:
        outcome = await client.run(plan="1. read('a')\n2. email('ann')")
    assert [(step.status, step.error) for step in outcome.steps.values()] == [
        ("FAILED", "no executor serves read; start one for the app files"),
        ("FAILED", "no executor serves email; start one for the app files"),
    ]
    await fleet.serve("executor-python", app="tests.harness.tools:app")
    async with fleet.connect() as client:
        assert (await client.run(plan=f"1. for $n in {list('abcdefgh')}: email($n)")).error is None
    assert "email ann" not in (fleet.directory / "calls.txt").read_text()


async def test_a_question_that_no_planner_takes_says_so(fleet):
    async with fleet.connect(plan_silence_ms=100) as client:
        outcome = await client.run("Anyone?")
    assert outcome.error.startswith("no planner answered; start one with `parl serve planner`")
    rounds = await fleet.values(fleet.topics.plan_requests, outcome.request_id)
    assert [request["round"] for request in rounds if request["kind"] == "plan"] == [1, 2, 3, 4]


async def test_a_time_in_the_far_future_holds_nothing_up(fleet):
    topics, far = fleet.topics, 10**25
    odd = {"type": "outcome", "request_id": "odd", "status": "SUCCESS"}
    for partition in range(PARTITIONS):
        times = {"created_at": far, "ended_at": far}
        await fleet.produce(topics.outcomes, "odd", odd | times, partition=partition)
    limits = {"business_timeout_ms": far, "unserved_timeout_ms": far}
    timer = {"type": "timer", "request_id": "r", "at": far}
    await fleet.produce(topics.runs, "r", submit("r", "1. add(1, 2)") | {"limits": limits}, timer)
    (call,) = await fleet.values(topics.tool("add"), "r")
    await fleet.produce(topics.runs, "r", result(call, 3) | {"started_at": 1, "ended_at": far})
    async with fleet.connect(retention_ms=far) as client:

        async def recorded():
            return {run.request_id: run for run in await client.runs(status="SUCCESS")}.get("r")

        summary = await until(recorded)
        assert summary.ended_at < summary.created_at + 3_600_000
        assert (await (await client.get("odd")).result()).status == "SUCCESS"
