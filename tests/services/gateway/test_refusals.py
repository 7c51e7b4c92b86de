"""Requests that never reach an agent, each with its reason."""

import json
import socket

import pytest

from tests.client.stack.watching import listening_hosts
from tests.services.gateway.support import ECHO, JSON, answer_of, embedded, write_project

LIMIT = 300_000
GOOD = {"intent": ECHO, "agent": "one"}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    write_project(folder, "one", "two")
    with embedded(folder, max_body_bytes=LIMIT) as gateway:
        yield gateway
        assert "Traceback" not in gateway.command.err


def holding(value):
    return b'{"agent": "one", "intent": {"do": "echo", "x": %s}}' % value


BODIES = {
    "empty": (b"", "it is empty"),
    "cut short": (b'{"intent": {', "is not JSON"),
    "shell quotes": (b"'{intent: {}}'", "line 1 column 1"),
    "list": (b"[]", "not a JSON object"),
    "no intent": (b'{"city": "oslo"}', 'send {"intent": {...}}'),
    "intent as text": (b'{"intent": "weather"}', "intent: "),
    "unknown key": (b'{"intent": {}, "agnet": "one"}', "agnet: "),
    "agent as a number": (b'{"intent": {}, "agent": 1}', "agent: "),
    "version": (b'{"intent": {}, "version": "1"}', "x-parl-version"),
    "no agent": (b'{"intent": {}}', 'give "agent": one, two'),
    "a key twice": (holding(b'{"cents": 1, "cents": 900}'), "'cents' more than once"),
    "NaN": (holding(b"NaN"), "NaN"),
    "infinity": (holding(b"1e999"), "infinity"),
    "long integer": (holding(b"9" * 5000), "4,300 digits"),
    "Latin-1": (holding(b'"caf\xe9"'), "UTF-8"),
    "half a character": (holding(rb'"\ud83c"'), "not JSON"),
    "deep": (holding(b"[" * 63 + b"]" * 63), "64 levels"),
    "very deep": (holding(b"[" * 100_000 + b"]" * 100_000), "64 levels"),
}


@pytest.mark.parametrize("name", BODIES)
def test_a_bad_body_is_refused_with_its_fault(gateway, name):
    body, fault = BODIES[name]
    assert fault in gateway.post(body).refusal(422)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_body_as_windows_saves_it_is_read(gateway, encoding):
    body = holding('"é"'.encode()).decode().encode(encoding)
    answer = gateway.post(body, {"Content-Type": "Application/JSON; charset=utf-8"})
    assert answer.outcome()["answer"]["x"] == "é"


@pytest.mark.parametrize(
    "key", [b"", b"\xff", b"k" * 257, b"a\tb", b".", b".."], ids=lambda key: repr(key[:3])
)
def test_a_bad_idempotency_key_is_refused_by_that_name(gateway, key):
    assert "Idempotency-Key" in gateway.post(GOOD, {"Idempotency-Key": key}).refusal(422)


@pytest.mark.parametrize(
    ("path", "fault"),
    [
        ("/runs?staus=FAILED", "staus is not a query parameter of this route; did you mean status"),
        ("/me?tenant=other", "it takes none"),
        ("/runs?tool=a&tool=b", "tool more than once"),
        ("/runs?since=soon", "query since: "),
    ],
)
def test_a_query_is_read_whole_or_refused(gateway, path, fault):
    message = gateway.get(path).refusal(422)
    assert fault in message and "None" not in message


def test_only_plain_json_is_taken(gateway):
    form = "application/x-www-form-urlencoded"  # What `curl -d` sends.
    assert f"application/json, not {form}" in gateway.post(GOOD, {"Content-Type": form}).refusal(
        415
    )
    assert "Content-Type" in answer_of(gateway.begin(GOOD, {})).refusal(415)
    assert "gzip" in gateway.post(GOOD, {"Content-Encoding": "gzip"}).refusal(415)


def test_a_body_may_reach_the_limit_and_not_pass_it(gateway):
    body = json.dumps(GOOD).ljust(LIMIT).encode()
    assert gateway.post(body).outcome()["status"] == "SUCCESS"
    assert "300,000 bytes (max_body_bytes)" in gateway.post(body + b" ").refusal(413)
    gateway.post(iter([body, b" "])).refusal(413)  # In chunks, with no length.


def test_a_large_body_is_refused_before_it_is_sent(gateway):
    gateway.post(None, {"Content-Length": str(1 << 40)}).refusal(413)


def test_a_caller_that_leaves_in_the_middle_of_its_body_harms_nothing(gateway):
    gateway.begin(b"{", JSON | {"Content-Length": "100"}).close()
    assert gateway.post(GOOD).outcome()["status"] == "SUCCESS"


def test_a_wrong_route_or_method_names_the_right_one(gateway):
    assert "/openapi.json" in gateway.get("/run").refusal(404)
    answer = gateway.get("/agent")
    assert "no GET /agent" in answer.refusal(405) and answer.headers["allow"] == "POST"


@pytest.mark.parametrize(
    "host", ["shop.test", "localhost.shop.test:80", "127.0.0.1.test", "", "[x"]
)
def test_a_request_under_another_name_is_refused(gateway, host):
    assert "Host" in gateway.post(GOOD, {"Host": host}).refusal(403)
    gateway.get("/metrics", {"Host": host}).refusal(403)


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:9000", "127.0.0.1:1", "[::1]:8080"])
def test_a_loopback_name_on_any_port_is_served_and_so_are_its_own_pages(gateway, host):
    gateway.post(GOOD, {"Host": host, "Origin": f"http://{host}"}).outcome()


@pytest.mark.parametrize("origin", ["https://shop.test", "null", "http://127.0.0.1:1"])
def test_a_page_on_another_origin_is_refused(gateway, origin):
    assert origin in gateway.post(GOOD, {"Origin": origin}).refusal(403)
    preflight = answer_of(gateway.begin(None, {"Origin": origin}, "OPTIONS"))
    assert preflight.status == 403 and "access-control-allow-origin" not in preflight.headers


def test_it_listens_only_on_loopback(gateway):
    assert listening_hosts(gateway.command.process.pid) == ["127.0.0.1"]
    message = gateway.shell.parl("run", "--port=0", gateway_host="0.0.0.0").error()
    assert message.startswith("PARL_GATEWAY_HOST: ") and "loopback" in message


def test_a_busy_port_is_an_error_that_names_the_option(gateway):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        message = gateway.shell.parl("run", "--port", holder.getsockname()[1]).error()
    assert "the port is busy" in message and "--port" in message
