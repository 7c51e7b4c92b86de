"""The host with what the SDKs build."""

import pytest

from parl_executor_wasm import snapshot_format
from parl_schemas.abi import Fault, Finish
from tests.guest.python import python_probe
from tests.guest.rust import rust_probe
from tests.services.executor_wasm.support import Run


@pytest.fixture(params=[rust_probe, python_probe])
async def probe(request, bench):
    return await bench.modules.put(request.param().read_bytes())


async def test_it_ends_the_same_from_a_snapshot_and_from_a_replay(bench, agents, probe):
    steps = [{"do": "chain", "tool": "t", "n": 3}, {"do": "random"}, {"do": "clock"}]
    endings = []
    for source in (None, "snapshot", "replay"):
        run = Run(probe, {"do": "script", "steps": steps})
        answer = await run.step(agents)
        for n in range(3):
            if source == "snapshot":
                await agents.save()
                spans = snapshot_format.decode(bench.snapshots[0].read_bytes()).header.spans
                assert sum(end - start for start, end in spans) < 2_000_000
            agents.destroy(source is not None, 0)
            answer = await run.step(agents, {"id": answer.commands[0].id, "output": n})
            assert (answer.fault, answer.restored) == (None, source)
        endings += answer.commands
    assert endings == [Finish(output=[[0, 1, 2], *endings[0].output[1:]])] * 3


async def test_each_way_to_fail_has_its_cause(agents, probe):
    causes = {"panic": Fault.PANIC, "bomb": Fault.MEMORY, "recurse": Fault.STACK}
    for do, fault in (causes | {"loop": Fault.TIME}).items():
        time_ms = 50 if fault is Fault.TIME else 10_000
        run = Run(probe, {"do": do}, wasm_memory_limit_mb=32, max_exec_time_ms=time_ms)
        assert (await run.step(agents)).fault is fault
