"""Finding free ports on loopback."""

import errno
import os
import random
import socket
import sys
from collections import deque

from parl_schemas.errors import ParlError

HOST = "127.0.0.1"

# Below the range that kernels give to outgoing connections, one of which could otherwise take
# a server's port while it restarts.
_RANGE = range(20000, 32000)
_given: set[int] = set()
_claims: deque[int] = deque()  # File descriptors, for the ports that were given last.
_MAX_CLAIMS = 64


class PortBusy(ParlError):
    """Another process holds the port that a server was to listen on."""


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        # SO_REUSEADDR ignores closed connections, as the servers do. On BSD and macOS it would also
        # ignore a server that listens on every address.
        if sys.platform == "linux":
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
    return True


def _claim(port: int) -> bool:
    """False if another process has been given the port. Its server may take seconds to listen."""
    if sys.platform == "linux":
        with socket.socket(socket.AF_UNIX) as claim:
            try:
                claim.bind(f"\0parl-port-{port}")  # An abstract name, which ends with its process.
            except OSError as error:
                return error.errno != errno.EADDRINUSE
            _claims.append(claim.detach())
        if len(_claims) > _MAX_CLAIMS:
            os.close(_claims.popleft())
    return True


def free_port() -> int:
    """A port that is free now. This process has not been given it before, nor another lately."""
    # The system's randomness, so that two processes with one seed choose differently.
    for port in random.SystemRandom().sample(_RANGE, 500):
        if port not in _given and is_free(port) and _claim(port):
            _given.add(port)
            return port
    raise ParlError(f"found no free port on {HOST} from {_RANGE[0]} to {_RANGE[-1]}; free one")
