"""`parl doctor` says what is wrong, and what to do."""

from parl.stack import KafkaServer, RedisServer
from parl.stack.ports import HOST, free_port
from parl.testing import HttpError
from tests.cli.shell import APP, Shell
from tests.system.secured.support import doctor


def test_a_sound_project_exits_with_0_and_a_broken_one_with_1(tmp_path):
    with Shell(tmp_path) as shell:
        sound, broken = shell.parl("doctor", app=APP), shell.parl("doctor", "--json", app="none")
        assert sound.ends().out.startswith("ok    data      runs are embedded, in .parl/shop")
        (fault,) = [finding for finding in broken.json(1) if finding["level"] == "FAIL"]
    assert fault["subject"] == "tools" and "can't import none" in fault["text"]
    assert not (tmp_path / ".parl").exists()


async def test_the_model_and_the_health_checks_are_tried_and_no_tool_is_called(
    app, model, tmp_path
):
    called = []
    app.add(called.append, name="pay", idempotent=False)

    @app.check
    def database():
        raise OSError("no route")

    model.scripts += ["OK", [HttpError(401, "bad key scripted-key")]]
    found = await doctor(app, **model.settings, data_dir=":memory:")
    assert "ok model scripted answers" in found and "warn data runs are kept in memory" in found
    assert "FAIL tools the health check database fails" in found and "no route" in found
    assert "warn tools a crash can leave these writes UNKNOWN: pay" in found and not called
    found = await doctor(app, **model.settings, data_dir=__file__)
    assert "answered 401: bad key [the API key]" in found and "FAIL data" in found


async def test_a_fleets_faults_are_all_found_at_once(fleet, app, tmp_path):
    app.add(lambda: 1, name="one", idempotent=True)
    risky = {"appendfsync": "everysec", "maxmemory-policy": "allkeys-lru"}
    with RedisServer(tmp_path / "redis", options=risky) as redis:
        settings = fleet.settings | {"redis": redis.address, "session_timeout_ms": 100}
        found = await doctor(app, **settings)
        assert found == await doctor(app, **settings)  # So it made no topic.
    for text in [
        "warn Kafka a power cut can lose acknowledged runs",
        "FAIL Kafka no service can join its group; raise session_timeout_ms to 300",
        "warn topics 10 topics missing",
        "FAIL services no orchestrator is running",
        "FAIL services the fleet lacks one",
        "warn Redis appendfsync is everysec, not always",
        "warn Redis maxmemory-policy is allkeys-lru, not noeviction",
    ]:
        assert text in found


async def test_a_broker_that_has_had_no_group_has_no_orchestrator(redis, tmp_path):
    with KafkaServer(tmp_path) as new:
        assert "no orchestrator is running" in await doctor(kafka=new.address, redis=redis.address)


async def test_servers_that_are_down_are_each_one_line():
    dead = f"{HOST}:{free_port()}"
    found = await doctor(kafka=dead, redis=dead, model="m", model_url=f"http://{dead}/v1")
    failed = [line.split()[1] for line in found.splitlines() if line.startswith("FAIL")]
    assert failed == ["Kafka", "Redis", "model"]
