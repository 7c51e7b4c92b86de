"""Kafka with TLS and SASL, and topics that somebody else has made."""

import pytest

import parl
from parl_infra.kafka.cluster import Cluster
from parl_schemas.settings import Settings
from tests.harness.fleet import Fleet
from tests.harness.groups import member
from tests.harness.hosts import KafkaHost
from tests.harness.waiting import until
from tests.system.secured.support import advised_topics, doctor, make_topics


@pytest.fixture
def app(app):
    app.add(lambda cents: f"charged {cents}", name="charge", idempotent=False)
    return app


async def test_a_user_who_may_not_make_topics_runs_on_those_that_doctor_asks_for(
    secured, redis, app, model, tmp_path
):
    with Fleet(secured.sasl, redis.address, tmp_path) as fleet:
        fleet.settings |= secured.login
        await secured.allow(fleet.topics.prefix)
        with pytest.raises(parl.ParlError, match=r"can't create the topic .*`parl doctor`"):
            async with fleet.connect():
                pass
        advised = advised_topics(await doctor(app, **fleet.settings))
        assert {name for name, *_ in advised} == {*fleet.topics.core, fleet.topics.tool("charge")}
        await make_topics(secured.address, *advised)

        async def all_there():
            return "ok topics 10 topics" in await doctor(app, **fleet.settings)

        await until(all_there)
        async with member(fleet.settings) as first, first.bare_peer() as peer:
            await first.sees_the_death_of(peer)  # Removing it needs no further right.
            await first.owns(4)
        await fleet.serve("orchestrator")
        model.scripts += ["1. charge(5)\n2. join()", "Done."]
        async with KafkaHost(fleet).serve(app, **model.settings) as client:
            run = await client.submit("Charge 5", request_id="r")
            outcome = await run.result()
            assert (outcome.answer, outcome.steps[1].output) == ("Done.", "charged 5")
            assert (await run.replay()).status().status == "SUCCESS"
            assert "FAIL" not in await doctor(app, **fleet.settings)
        assert "WARNING" not in fleet.services[0].log.read_text()


async def test_a_clients_certificate_will_do_for_a_login(
    secured, redis, certificates, app, tmp_path
):
    files = {"ca": "ca.pem", "cert": "client.pem", "key": "client.key"}
    with Fleet(secured.mutual, redis.address, tmp_path) as fleet:
        fleet.settings |= {f"kafka_{key}_file": certificates / files[key] for key in files}
        fleet.settings["kafka_security_protocol"] = "SSL"
        await fleet.serve("orchestrator")
        async with KafkaHost(fleet).serve(app) as client:
            assert (await client.run(plan="1. charge(5)")).answer == "charged 5"


async def test_the_other_scram_and_a_password_from_a_file_work(secured):
    login = secured.login | {"kafka_sasl_mechanism": "SCRAM-SHA-256"}
    login["kafka_password"] += "\r\n"
    assert (await Cluster(Settings(**login)).describe_brokers())[0] == 1


NO_LOGIN = {"kafka_username": None, "kafka_password": None}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"kafka_password": "hunter2"}, "refused the login; check PARL_KAFKA_USERNAME"),
        ({"kafka_ca_file": None}, "certificate is not trusted"),
        ({"kafka_sasl_mechanism": "PLAIN"}, "does not offer PLAIN"),
        ({"kafka_security_protocol": "SSL", **NO_LOGIN}, "check PARL_KAFKA_SECURITY_PROTOCOL"),
        (
            {"kafka_security_protocol": "PLAINTEXT", "kafka_ca_file": None, **NO_LOGIN},
            "hung up on a PLAINTEXT client",
        ),
        (
            {"kafka_security_protocol": "SSL"},
            "kafka_username has no effect .* set that to SASL_SSL",
        ),
        (NO_LOGIN, "SASL_SSL needs PARL_KAFKA_USERNAME"),
        ({"kafka_ca_file": "nowhere.pem"}, "can't use nowhere.pem: No such file"),
        ({"kafka_ca_file": __file__}, "expected a certificate in PEM"),
    ],
)
async def test_a_wrong_login_is_named(secured, change, cause):
    with pytest.raises(parl.ParlError, match=cause) as caught:
        async with parl.connect(**secured.login | change, connect_timeout_ms=20_000):
            pass
    assert "hunter2" not in str(caught.value)


async def test_each_wrong_setting_of_a_topic_is_named(fleet, app):
    names = fleet.topics
    await make_topics(
        fleet.settings["kafka"],
        (names.runs, 2, {"retention.ms": "1000"}),
        (names.outcomes, 3, {"retention.ms": "-1", "retention.bytes": "1000000"}),
        (names.changelog, 2, {"cleanup.policy": "compact,delete"}),
        (names.catalog, 2, {"cleanup.policy": "compact"}),
        (names.tool("charge"), 5, {"cleanup.policy": "compact", "max.message.bytes": "1000"}),
    )
    found = await doctor(app, **fleet.settings)
    for level, name, flaw in [
        ("FAIL", names.runs, "message.timestamp.type=CreateTime, so"),
        ("warn", names.runs, "retention.ms=1000, so"),
        ("warn", names.outcomes, "3 partitions, and the fleet routes by 2"),
        ("warn", names.outcomes, "retention.bytes=1000000, so"),
        ("FAIL", names.changelog, "cleanup.policy=compact,delete, so"),
        ("FAIL", names.changelog, "min.compaction.lag.ms=0, so"),
        ("FAIL", names.catalog, "2 partitions, and needs 1"),
        ("FAIL", names.tool("charge"), "cleanup.policy=compact, so"),
        ("FAIL", names.tool("charge"), "max.message.bytes=1000, so"),
    ]:
        assert f"{level} topics the topic {name} has {flaw}" in found
    assert f"{names.outcomes} has retention.ms" not in found
    with pytest.raises(parl.ParlError, match=f"error: the topic {names.catalog} has 2 partitions"):
        await fleet.serve("orchestrator")
