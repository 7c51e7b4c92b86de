"""Redis with a password and TLS, and as a Cluster."""

import asyncio
import json
from secrets import token_hex

import pytest
from redis.crc import key_slot

import parl
from parl.stack import RedisServer
from parl.stack.ports import HOST, free_port
from parl_infra.ledger import Ledger
from parl_infra.redis.cluster import open_store
from parl_infra.tasks import now_ms
from parl_schemas.messages import Call
from parl_schemas.records import Failure
from parl_schemas.settings import Settings
from tests.harness.fleet import Fleet
from tests.harness.groups import member
from tests.harness.hosts import KafkaHost, workers
from tests.harness.patience import be_patient
from tests.harness.waiting import reaches, until
from tests.services.executor_wasm import wat
from tests.system.secured.conftest import PASSWORD, cluster_of, is_serving
from tests.system.secured.support import doctor


@pytest.fixture
def charges(app):
    made = []

    @app.tool(idempotent=False, lock="n")
    async def charge(n: int):
        made.append(n)
        return n

    app.add(lambda size: "x" * size, name="big", idempotent=True, max_qps=99, cache_ttl_ms=60_000)
    app.add(lambda: "done", name="refund", idempotent=False, approval=True)
    return made


async def test_a_password_and_tls(kafka, certificates, app, charges, tmp_path):
    options = {"requirepass": PASSWORD, "tls-port": str(port := free_port())}
    options |= {"tls-cert-file": f"{certificates}/server.pem", "tls-auth-clients": "no"}
    options |= {"tls-key-file": f"{certificates}/server.key"}
    with (
        RedisServer(tmp_path / "redis", options=options) as redis,
        Fleet(kafka.address, redis.address, tmp_path) as fleet,
    ):
        fleet.settings["redis_password"] = PASSWORD
        await fleet.serve("orchestrator")
        secure = f"rediss://{HOST}:{port}?ssl_ca_certs={certificates}/ca.pem"
        async with KafkaHost(fleet).serve(app, redis=secure) as client:
            assert (await client.run(plan="1. charge(5)", request_id="r")).answer == 5
        async with fleet.connect(redis=None) as client:  # The address is in the catalog.
            assert await until(client.runs)
        assert "s3cret" not in json.dumps(await fleet.read(fleet.topics.catalog))
        for wrong in (None, "hunter2"):
            async with fleet.connect(redis_password=wrong) as client:
                with pytest.raises(parl.Unreachable, match="check PARL_REDIS_PASSWORD"):
                    await client.runs()


@pytest.fixture(scope="module")
def login(nodes):
    return {"redis": f"redis+cluster://{HOST}:{nodes[0].port}", "redis_password": PASSWORD}


@pytest.fixture(scope="module")
def clustered(kafka, login, tmp_path_factory):
    with Fleet(kafka.address, login["redis"], tmp_path_factory.mktemp("clustered")) as fleet:
        fleet.settings |= login | {"embedder": "local"}
        tenants = json.dumps({"few": {"max_runs": 1, "max_runs_per_s": 1000}})
        options = {"wait": False, "session_timeout_ms": 6000, "tenants": tenants}
        for service in [fleet.start(name, **options) for name in ("orchestrator", "executor-wasm")]:
            service.wait_ready()
        yield fleet


async def test_all_that_uses_redis_works_on_a_cluster(clustered, nodes, app, charges, caplog):
    async with KafkaHost(clustered).serve(app) as client:
        runs = [client.run(plan=f"1. charge({n})", request_id=f"all{n}") for n in range(40)]
        assert [outcome.answer for outcome in await asyncio.gather(*runs)] == list(range(40))
        assert len((await client.run(plan="1. big(5000000)")).answer) == 5_000_000
        await client.run(plan="1. big(1)")
        assert (await client.run(plan="1. big(1)")).steps[1].cached == "fresh"

        run = await client.submit(plan="1. refund()", tenant="few", request_id="refund")
        await reaches(run, 1, "WAITING")  # Events come by a channel.
        with pytest.raises(parl.OverQuota):
            await client.submit(plan="1. refund()", tenant="few")
        await run.approve(1)
        await run.result()
        assert (await client.run(plan="1. big(2)", tenant="few")).answer == "xx"
        assert await until(lambda: client.runs(tenant="few", like="refund"))

        async def is_counted():
            return sum(cell.runs for cell in (await client.heatmap(tenant="few")).cells) == 2

        await until(is_counted)

        await client.deploy("hello", wat.agent([wat.finish("hi")]), version="1")
        assert (await client.run(agent="hello", intent={})).answer == "hi"
        assert {tool.name for tool in await client.tools()} == {"big", "charge", "refund"}
        assert "ok Redis redis+cluster://" in await doctor(**clustered.settings)
    for kind in ("write", "outcome"):
        await until(lambda kind=kind: all(node.admin.keys(f"*:{kind}:all*") for node in nodes))
    assert sorted(charges) == list(range(40)) and "Redis" not in caplog.text


async def test_a_death_is_seen_on_a_cluster(fleet, login):
    async with member(fleet.settings | login) as first, first.bare_peer() as peer:
        await first.sees_the_death_of(peer)
        await first.owns(4)


async def test_a_node_that_restarts_or_is_emptied_repeats_no_run(
    clustered, nodes, app, charges, monkeypatch
):
    be_patient(monkeypatch.setattr)

    async def submit_all():
        runs = [client.run(plan=f"1. charge({n})", request_id=f"once{n}") for n in range(20)]
        assert [outcome.answer for outcome in await asyncio.gather(*runs)] == list(range(20))

    def stored():
        return [len(node.admin.keys("*:outcome:once*")) for node in nodes]

    async with KafkaHost(clustered).serve(app) as client:
        nodes[1].kill()
        submitting = asyncio.create_task(submit_all())
        await asyncio.to_thread(nodes[1].start)
        await submitting
        await until(lambda: sum(stored()) == 20 and is_serving(nodes[1]))
        for node in nodes:  # Whichever of them has the recorder's cursors.
            node.admin.flushall()
            await until(lambda: sum(stored()) == 20)
        await submit_all()
    assert sorted(charges) == list(range(20))


async def test_a_replica_that_lags_takes_over_by_itself(kafka, app, tmp_path_factory, tmp_path):
    """The node that dies is the one that the fleet was told of."""
    paid, may_end = [], asyncio.Event()

    @app.tool(idempotent=False)
    async def pay(order: int):
        paid.append(order)
        await may_end.wait()
        return order

    options = {"masterauth": PASSWORD, "repl-diskless-sync-delay": "0"}
    options |= {"cluster-replica-validity-factor": "0"}
    with cluster_of(tmp_path_factory, 4, options) as (primary, *others, replica):
        id = primary.admin.execute_command("CLUSTER MYID")
        await until(lambda: id in replica.admin.execute_command("CLUSTER", "NODES"))
        replica.admin.execute_command("CLUSTER REPLICATE", id)
        await until(lambda: replica.admin.info()["master_link_status"] == "up")
        with Fleet(kafka.address, f"redis+cluster://{HOST}:{primary.port}", tmp_path) as fleet:
            fleet.settings |= {"redis_password": PASSWORD, "lease_ms": 1000}
            await fleet.serve("orchestrator", session_timeout_ms=6000)
            host = KafkaHost(fleet)
            assert "failover" not in await doctor(**fleet.settings)
            async with host.operate() as client:
                async with workers(app, host.settings | {"drain_timeout_ms": 1}, retire=False):
                    await until(lambda: client.transport.catalog().tools)
                    await until(lambda: replica.admin.dbsize() == primary.admin.dbsize())
                    replica.admin.config_set("masterauth", "wrong")
                    primary.admin.client_kill_filter(_type="replica")
                    runs = [await client.submit(plan=f"1. pay({n})") for n in range(30)]
                    await until(lambda: len(paid) == 30)
                assert primary.admin.keys("*:write:*") and not replica.admin.keys("*:write:*")
                primary.kill()
                for node in (*others, replica):  # Only now, or a slow node would pass for dead.
                    node.admin.config_set("cluster-node-timeout", 1500)
                may_end.set()
                await until(lambda: replica.admin.info()["role"] == "master")
                for node in (*others, replica):
                    node.admin.config_set("cluster-node-timeout", 15_000)
                await until(lambda: all(map(is_serving, (*others, replica))))
                alive = {"redis": f"redis+cluster://{HOST}:{replica.port}"}
                async with workers(app, host.settings | alive):
                    assert {(await run.result()).steps[1].status for run in runs} == {"UNKNOWN"}
                    later = (client.run(plan=f"1. pay({n})") for n in range(30, 60))
                    assert [o.answer for o in await asyncio.gather(*later)] == list(range(30, 60))
    assert sorted(paid) == list(range(60))


@pytest.fixture
async def store(login):
    store = open_store(login["redis"], Settings(**login, topic_prefix=f"t{token_hex(4)}"))
    await store.check()
    yield store
    await store.close()


async def test_a_keys_shard_is_part_of_the_stored_format(store):
    tags = [store.key("", group).removeprefix(store.key("")) for group in ("r", "s", "tenant:a")]
    assert tags == ["{59}", "{162}", "{59}"]


def writes(count):
    fields = {"call": "1", "step": 1, "attempt": 1, "app": "", "tool": "t", "args": {}}
    fields |= {
        "timeout_ms": 1,
        "max_result_bytes": 1,
        "created_at": 0,
        "repeatable": False,
        "dispatched_at": now_ms() + 1,
    }
    return [Call(request_id=f"r{n}", **fields) for n in range(count)]


async def test_only_the_writes_of_an_emptied_node_are_in_doubt(store, nodes):
    ledger, calls = Ledger.open(store, Settings()), writes(30)
    for call in calls:
        await ledger.record(await ledger.claim(call), call.result(output="done"))
    lost = {
        key.rpartition(b":write:")[2].split(b":")[0].decode()
        for key in nodes[2].admin.keys(f"{store.key('')}*:write:*")
    }
    nodes[2].admin.flushall()
    again = await asyncio.gather(*map(ledger.claim, calls))
    assert {r.request_id for r in again if r.failure is Failure.FORGOTTEN} == lost
    assert 0 < len(lost) == 30 - sum(result.output == "done" for result in again) < 30


async def test_a_reshard_loses_no_write_and_no_listener(store, nodes):
    def move(key):
        slot, port = key_slot(key.encode()), store.client.get_node_from_key(key).port
        source = next(node for node in nodes if node.port == port)
        target = nodes[nodes.index(source) - 1]
        ids = [node.admin.execute_command("CLUSTER MYID") for node in (source, target)]
        target.admin.execute_command("CLUSTER SETSLOT", slot, "IMPORTING", ids[0])
        source.admin.execute_command("CLUSTER SETSLOT", slot, "MIGRATING", ids[1])
        if keys := source.admin.execute_command("CLUSTER GETKEYSINSLOT", slot, 10_000):
            source.admin.migrate(HOST, target.port, keys, 0, 10_000, auth=PASSWORD)
        for node in (target, *nodes):
            node.admin.execute_command("CLUSTER SETSLOT", slot, "NODE", ids[1])

    ledger, (call,), store_generation, heard = (
        Ledger.open(store, Settings()),
        writes(1),
        await store.store_generation(),
        [],
    )

    async def listen():
        async for key in store.notifications():
            heard.append(key)

    async def hears(key):
        await store.notify(key)
        return key in heard

    listening = asyncio.create_task(listen())
    await until(lambda: hears("before"))
    await ledger.record(await ledger.claim(call), call.result(output="done"))
    move(store.key(call.ledger_key, call.ledger_key))
    move(store.key("parl:nudges"))
    assert ((await ledger.claim(call)).output, await store.store_generation()) == (
        "done",
        store_generation,
    )
    await until(lambda: hears("after"))
    listening.cancel()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda url: {"redis": url.replace("+cluster", "")}, r"is a Cluster; .* redis\+cluster://"),
        (lambda url: {"redis_password": "hunter2"}, "check PARL_REDIS_PASSWORD"),
    ],
)
async def test_a_wrong_way_in_is_named(login, change, cause):
    settings = Settings(**login | change(login["redis"]))
    store = open_store(settings.redis, settings)
    with pytest.raises(parl.ParlError, match=cause):
        await store.check()
    await store.close()
