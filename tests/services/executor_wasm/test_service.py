import asyncio
import os
import signal

from parl_executor_wasm.modules import ModuleStore
from parl_executor_wasm.service import serve
from parl_infra.fleet import FleetConnection
from parl_schemas.agents import AgentVersion, Prepare
from parl_schemas.catalog import AgentEntry
from parl_schemas.codec import encode
from parl_schemas.settings import Settings
from tests.harness.waiting import until
from tests.services.executor_wasm import wat
from tests.services.executor_wasm.support import Run


async def test_the_service_warms_up_then_answers_each_kind_of_record(
    fleet, cache, tmp_path, caplog
):
    folder = tmp_path / "snapshots"
    given = fleet.settings | {"session_timeout_ms": 30_000}  # After a lapse, turns come again.
    settings = Settings(**given, wasm_snapshot_dir=folder, snapshot_interval_ms=1)
    async with FleetConnection.open(settings, service=True) as link:
        modules, topics = ModuleStore(link.store), link.topics
        chain, echo = [await modules.put(m) for m in (wat.chain("t", 2), wat.agent(wat.ECHO))]
        versions = {"1": AgentVersion(module=chain), "2": AgentVersion(module="0" * 64)}
        await link.catalog.publish(
            AgentEntry(agent="a", revision=1, versions=versions, weights={"1": 90, "2": 10})
        )
        ready, stop = asyncio.Event(), asyncio.Event()
        serving = asyncio.create_task(serve(link, ready.set, stop))
        try:
            await until(ready.is_set)
            assert [file.name[:64] for file in cache.glob("*.cwasm")] == [chain]
            assert "runs of the agent a, version 2, will fail" in caplog.text

            link.outbox.send(topics.turns, b"bad", b"not a record")
            for key, module in (("good", echo), ("lost", "1" * 64)):
                link.outbox.send(topics.turns, b"", encode(Prepare(module=module, reply_key=key)))
            assert await until(lambda: link.store.get("good")) == b"ok"
            assert b"does not have the module" in await until(lambda: link.store.get("lost"))

            runs, large = [Run(chain) for _ in range(3)], Run(echo, {"text": "x" * 600_000})
            for run in (*runs, large):
                link.send(topics.turns, run.next_turn())
            (answer,) = await fleet.values(topics.runs, runs[0].request_id)
            assert answer["commands"] == [wat.call(1, "t", n=0)]
            (blob,) = await fleet.values(topics.runs, large.request_id)
            assert blob["type"] == "blob" and blob["size"] > 600_000
            await fleet.values(topics.dead, "bad")

            await until(lambda: len(list(folder.glob("*.snapshot"))) == 3)
            os.kill(os.getpid(), signal.SIGUSR1)
            await until(lambda: "destroyed 1 of 3 instances" in caplog.text)
            for run in runs:
                link.send(topics.turns, run.dismissal)
            await until(lambda: not list(folder.iterdir()))
        finally:
            stop.set()
            await serving
