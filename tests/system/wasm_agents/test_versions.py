"""Deploying while runs come and go."""

import asyncio
from collections import Counter

import pytest

import parl
from parl_executor_wasm.deploying import traffic
from parl_schemas.agents import AgentVersion
from tests.guest.rust import rust_probe, rust_tool
from tests.harness.waiting import until
from tests.services.executor_wasm import wat
from tests.system.wasm_agents.intents import call, do, script

# Both modules take it: the probe echoes it, and the other counts its words.
INTENT = do("echo", text="two words")
ANSWERS = {"1": INTENT, "2": {"words": 2}}


async def versions(engine, name, count, **keywords):
    outcomes = await asyncio.gather(*(engine.run(INTENT, name, **keywords) for _ in range(count)))
    assert all(outcome.answer == ANSWERS[outcome.agent.version] for outcome in outcomes)
    return Counter(outcome.agent.version for outcome in outcomes)


async def test_a_switch_drops_no_request_and_a_run_in_flight_keeps_its_version(engine):
    name = await engine.deploy()
    held = await engine.submit(script(call("read", gate="g"), do("echo")), name)
    await engine.called("read")
    seen = Counter()

    async def lane():
        while not seen["2"]:
            seen.update(await versions(engine, name, 1))

    lanes = asyncio.gather(*(lane() for _ in range(4)))
    await until(lambda: seen["1"] or lanes.done())
    async with engine.host.operate() as other:
        await other.deploy(name, rust_tool(), version="2")
    await lanes
    engine.gates["g"].set()
    outcome = await held.result()
    assert (outcome.agent.version, outcome.answer) == ("1", [0, do("echo")])


async def test_a_canary_a_pin_and_two_rollbacks(engine):
    name, client = await engine.deploy(), engine.client
    assert (await client.deploy(name, rust_tool(), version="2", weight=10)).weights == {
        "1": 90,
        "2": 10,
    }
    runs = [engine.run(INTENT, name, request_id=f"canary{n}") for n in range(200)]
    shares = Counter(outcome.agent.version for outcome in await asyncio.gather(*runs))
    assert 10 <= shares["2"] <= 30  # The names decide, so this is the same every time.
    assert await versions(engine, name, 5, version="2") == {"2": 5}

    assert (await client.rollback(name)).weights == {"1": 100}
    assert await versions(engine, name, 30) == {"1": 30}
    await client.deploy(name, version="2")
    assert await versions(engine, name, 5) == {"2": 5}
    assert await versions(engine, name, 5, version="1") == {"1": 5}
    await client.rollback(name)
    assert await versions(engine, name, 5) == {"1": 5}
    with pytest.raises(parl.Conflict, match="no version before 1"):
        await client.rollback(name)


async def test_a_version_never_changes_and_a_new_one_keeps_the_list_of_tools(engine):
    name, client = await engine.deploy(tools=["read"]), engine.client
    assert (await client.deploy(name, rust_probe(), version="1")).revision == 1
    with pytest.raises(parl.Conflict, match="deployed with another module"):
        await client.deploy(name, rust_tool(), version="1")
    with pytest.raises(parl.Conflict, match="deployed with other settings"):
        await client.deploy(name, version="1", tools=["charge"])
    assert (await client.deploy(name, rust_tool(), version="2")).versions["2"].tools == ["read"]


async def test_a_module_that_does_not_compile_switches_nothing(engine, tmp_path):
    name, data = await engine.deploy(), bytearray(rust_probe().read_bytes())
    middle = len(data) // 2
    data[middle : middle + 64] = b"\xff" * 64
    (tmp_path / "broken.wasm").write_bytes(data)
    with pytest.raises(parl.ParlError, match="compile"):
        await engine.client.deploy(name, tmp_path / "broken.wasm", version="2")
    assert list((await engine.client.agents())[name].versions) == ["1"]
    assert await versions(engine, name, 1) == {"1": 1}


async def test_deployments_at_once_all_count(engine):
    name = await engine.deploy()
    async with engine.host.operate() as other:
        await asyncio.gather(
            *(
                client.deploy(name, rust_probe(), version=version, weight=0)
                for client, version in ((engine.client, "a"), (other, "b"), (other, "c"))
            )
        )
    async with engine.host.operate() as later:  # An open client's catalog may trail another's.
        entry = (await later.agents())[name]
    assert (set(entry.versions), entry.weights) == ({"1", "a", "b", "c"}, {"1": 100})


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"agent": "a b"}, "can't name an agent"),
        ({"agent": "parl.ask"}, "can't name an agent"),
        ({"version": "-1"}, "can't name a version"),
        ({"weight": 101}, "percentage from 0 to 100"),
        ({"weight": 10}, "no other version to take the rest"),
        ({"tools": "read"}, "tools"),
        ({"wasm": "missing.wasm"}, "can't read missing.wasm: No such file"),
        ({"wasm": None}, "fresh has no version 1"),
    ],
)
async def test_a_bad_deployment_is_refused(engine, keywords, message):
    with pytest.raises(parl.ParlError, match=message):
        await engine.client.deploy(
            **{"agent": "fresh", "wasm": rust_probe(), "version": "1"} | keywords
        )
    assert "fresh" not in await engine.client.agents()


def test_old_versions_go_but_never_one_with_traffic_or_the_one_to_go_back_to():
    version, entry = AgentVersion(module="0" * 64), None
    for name, weight in [("old", 100), ("main", 100), ("canary", 5)]:
        entry = traffic.deployed(entry, "a", name, version, weight)
    for number in range(30):
        entry = traffic.deployed(entry, "a", str(number), version, 0)
    assert list(entry.versions) == ["old", "main", "canary", *map(str, range(13, 30))]
    assert traffic.rolled_back(traffic.rolled_back(entry)).weights == {"old": 100}


async def test_a_removed_agent_finishes_its_runs_takes_no_more_and_can_come_back(engine):
    name = await engine.deploy(wat.agent([wat.call(1, "read", gate="g")], [wat.finish("old")]))
    run = await engine.submit({}, name)
    await engine.called("read")
    await engine.client.undeploy(name)
    for gone in (engine.submit({}, name), engine.client.undeploy(name)):
        with pytest.raises(parl.UnknownAgent):
            await gone
    assert "no tool named" in (await engine.client.run(plan=f"1. {name}()")).error
    engine.gates["g"].set()
    assert (await run.result()).answer == "old"
    await engine.client.deploy(name, wat.agent([wat.finish("new")]), version="1")
    assert (await engine.run({}, name)).answer == "new"
    async with engine.host.operate() as other:
        assert list((await other.agents())[name].versions) == ["1"]
