"""The gateway and the WASM executor under `parl up`."""

import re
import signal
import socket
from contextlib import closing

from parl.stack.ports import free_port
from tests.cli.shell import Shell
from tests.client.stack.watching import descendants, running, wait_until
from tests.services.gateway.support import ECHO, Gateway, answer_of, write_project

# Not on Kafka's usual port. Another test's stack may take that once this one has stopped, and the
# gateway that outlives this one would then send its requests there.
UP = """
from parl_cli import main
from parl_cli import supervisor

supervisor.KAFKA_PORT = {}
main()
"""


def refuses(gateway):
    try:
        with closing(gateway.connect()) as connection:
            connection.connect()
    except ConnectionError:
        return True
    return False


def test_up_serves_agents_on_a_free_port_and_finishes_requests_before_it_stops(tmp_path):
    write_project(tmp_path, "probe")
    with socket.create_server(("127.0.0.1", 0)) as holder, Shell(tmp_path) as shell:
        # Five services start at once, and none should take that for a dead broker.
        settings = {"gateway_port": holder.getsockname()[1], "connect_timeout_ms": 20_000}
        up = shell.python("-c", UP.format(free_port()), "up", **settings)
        gateway = Gateway(shell, up)
        assert gateway.port != holder.getsockname()[1]
        kafka = re.search("PARL_KAFKA=(.*)", up.out)[1]
        brief = {"kafka": kafka, "connect_timeout_ms": 3000}
        copy = Gateway(shell, shell.parl("serve", "gateway", "--port=0", **brief))
        assert copy.post({"intent": ECHO}).outcome()["answer"] == ECHO

        waiting, family = gateway.hold("last"), descendants(up.process.pid)
        up.process.send_signal(signal.SIGTERM)
        wait_until(lambda: refuses(gateway))
        shell.let_go("last")
        assert answer_of(waiting).outcome()["answer"] == "let go"
        assert "Traceback" not in up.ends().err
        assert not running(family)

        # The copy has outlived its broker.
        first = copy.begin({"intent": ECHO})
        assert f"can't reach Kafka at {kafka}" in copy.get("/readyz").refusal(503)
        lost = answer_of(first).refusal(503)
        assert "has not taken the request" in lost and "its request_id is " in lost
        assert "can't reach Kafka" in copy.post({"intent": ECHO}).refusal(503)  # Not even queued.
        copy.get("/healthz").outcome()
