"""Free ports, for processes that start servers at the same time."""

import subprocess
import sys

import pytest

from parl.stack.ports import free_port, is_free

ASK = """
import sys
from parl.stack import ports
ports._RANGE = [int(sys.argv[1])] * 500
ports.free_port()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it needs abstract sockets")
def test_a_port_that_nothing_listens_on_yet_is_not_given_to_another_process() -> None:
    port = free_port()
    other = subprocess.run([sys.executable, "-c", ASK, str(port)], capture_output=True, text=True)
    assert "found no free port" in other.stderr and is_free(port)
