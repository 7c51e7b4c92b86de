"""`POST /agent` and the probes, under `parl run` and under `parl serve gateway`."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.guest.rust import rust_probe
from tests.services.gateway.support import (
    ECHO,
    HOLD,
    Gateway,
    answer_of,
    embedded,
    on_kafka,
    write_project,
)


@pytest.fixture(scope="module", params=["embedded", "kafka"])
def gateway(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    write_project(folder, "probe")
    if request.param == "embedded":
        started = embedded(folder)
    else:
        started = on_kafka(folder, *map(request.getfixturevalue, ("kafka", "redis")))
    with started as gateway:
        yield gateway
        assert "Traceback" not in gateway.command.err


def test_the_answer_is_the_outcome_with_its_steps_and_the_version_that_ran(gateway):
    answer = gateway.post({"intent": {"do": "call", "tool": "price", "args": {"item": "tea"}}})
    outcome = answer.outcome()
    assert (outcome["status"], outcome["answer"]) == ("SUCCESS", 450)
    assert outcome["steps"]["1"]["args"] == {"item": "tea"}
    assert outcome["agent"]["name"] == "probe"
    assert answer.headers["x-parl-version"] == outcome["agent"]["version"]
    assert gateway.shell.effects(outcome["request_id"]) == ["price tea"]


def test_a_wasm_tool_of_the_project_is_served_too(gateway):
    intent = {"do": "call", "tool": "mirror", "args": ECHO}
    assert gateway.post({"intent": intent}).outcome()["answer"] == ECHO


def test_a_failed_run_is_an_answer_too(gateway):
    outcome = gateway.post({"intent": {"do": "fail", "error": "no stock"}}).outcome()
    assert outcome["status"] == "FAILED" and "no stock" in outcome["error"]


def test_an_intent_arrives_as_it_was_sent(gateway):
    deep = json.loads("[" * 62 + "]" * 62)
    intent = ECHO | {"city": "北京 \U0001f327", "none": None, "deep": deep, "long": "x" * 200_000}
    body = json.dumps({"intent": intent, "agent": "probe"}, ensure_ascii=False).encode()
    assert gateway.post(body).outcome()["answer"] == intent


def test_callers_at_the_same_time_each_get_their_own_answer(gateway):
    def call(number):
        return gateway.post({"intent": ECHO | {"n": number}}).outcome()["answer"]["n"]

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(call, range(60))) == list(range(60))


def test_an_idempotency_key_names_the_run_and_makes_it_happen_once(gateway):
    key = {"Idempotency-Key": "café 1".encode()}
    first = gateway.post({"intent": {"do": "call", "tool": "reserve", "args": {"item": "a"}}}, key)
    again = gateway.post({"intent": {"args": {"item": "a"}, "tool": "reserve", "do": "call"}}, key)
    assert first.outcome()["request_id"] == "café 1"
    assert again.outcome() == first.outcome()
    assert gateway.shell.effects("café 1") == ["reserve a"]
    assert "taken by a different request" in gateway.post({"intent": ECHO}, key).refusal(409)


def test_a_caller_that_hangs_up_leaves_the_run_going_and_can_come_back(gateway):
    key = {"Idempotency-Key": "left"}
    gateway.hold("left").close()
    gateway.post({"intent": ECHO}, key).refusal(409)
    gateway.shell.let_go("left")
    assert gateway.post({"intent": HOLD}, key).outcome()["answer"] == "let go"
    assert gateway.shell.effects("left") == ["hold"]


def test_a_version_is_pinned_by_its_header(gateway):
    version = gateway.post({"intent": ECHO}).headers["x-parl-version"]
    pinned = gateway.post({"intent": ECHO}, {"x-parl-version": version})
    assert pinned.outcome()["agent"]["version"] == version
    message = gateway.post({"intent": ECHO}, {"x-parl-version": "9.9"}).refusal(404)
    assert "no version 9.9" in message and version in message


def test_an_unknown_agent_is_not_found(gateway):
    assert "did you mean probe?" in gateway.post({"intent": {}, "agent": "prob"}).refusal(404)


def test_a_version_is_deployed_weighed_and_rolled_back(gateway):
    def send(method, path, body=None):
        headers = {"Content-Type": "application/wasm"} if body else {}
        return answer_of(gateway.begin(body, headers, method, f"/agents/probe/{path}"))

    def weights(agent):
        return {version["version"]: version["weight"] for version in agent["versions"]}

    (agent,) = gateway.get("/agents").outcome()["agents"]
    (first,) = weights(agent)
    canary = send("PUT", "versions/2%2Bb?weight=10", rust_probe().read_bytes())
    assert weights(canary.outcome()) == {first: 90, "2+b": 10}
    assert weights(send("PUT", "versions/2%2Bb").outcome()) == {first: 0, "2+b": 100}
    assert gateway.post({"intent": ECHO}).headers["x-parl-version"] == "2+b"
    assert "not a WASM module" in send("PUT", "versions/3", b"#!/bin/sh").refusal(422)
    assert "no version 3" in send("PUT", "versions/3").refusal(404)
    assert weights(send("POST", "rollback").outcome()) == {first: 100, "2+b": 0}
    send("POST", "rollback").refusal(409)


def test_the_probes_and_the_metrics_answer(gateway):
    for path in ("/healthz", "/readyz"):
        assert gateway.get(path).outcome() == {"status": "ok"}
    gateway.post({"intent": ECHO}).outcome()
    gateway.get("/no/such/route").refusal(404)
    counts = {
        (sample.labels["route"], sample.labels["status"]): sample.value
        for family in text_string_to_metric_families(gateway.get("/metrics").text)
        for sample in family.samples
        if sample.name == "parl_gateway_requests_total"
    }
    assert counts["/agent", "200"] >= 1 and counts["other", "404"] == 1
    wish = {"Accept": "application/openmetrics-text; version=1.0.0"}
    assert gateway.get("/metrics", wish).text.endswith("# EOF\n")


def test_a_gateway_that_stops_first_says_how_to_come_back_and_the_run_goes_on(gateway):
    shell = gateway.shell
    words = ["serve", "gateway"] if "kafka" in shell.settings else ["run"]
    second = Gateway(shell, shell.parl(*words, "--port=0", drain_timeout_ms=0))
    waiting = second.hold("cut")
    second.command.process.send_signal(signal.SIGTERM)
    assert answer_of(waiting).refusal(503).endswith("again with Idempotency-Key: cut")
    assert second.command.ends().err == ""
    shell.let_go("cut")
    outcome = gateway.post({"intent": HOLD}, {"Idempotency-Key": "cut"}).outcome()
    assert outcome["answer"] == "let go"
