"""A managed Redis's failover: a real replica is promoted, and takes the primary's address."""

from redis import Redis

from parl.stack import RedisServer
from parl.stack.ports import HOST, free_port
from tests.client.stack.watching import wait_until


def ask(server, *words):
    with Redis(HOST, server.port) as admin:
        return admin.execute_command(*words)


def replica_of(primary, directory):
    """It has caught up."""
    replica = RedisServer(directory)
    replica.start()
    for server in (primary, replica):
        ask(server, "CONFIG SET", "repl-diskless-sync-delay", 0)
    ask(replica, "REPLICAOF", HOST, primary.port)
    wait_until(lambda: ask(replica, "INFO")["master_link_status"] == "up")
    return replica


def fall_behind(replica):
    """It misses all that is written from now on."""
    ask(replica, "REPLICAOF", HOST, 1)


def promote(replica, primary, demote=False):
    """A primary that is demoted keeps its clients, and follows the new one. Otherwise it dies."""
    port = primary.port
    if demote:
        _move(primary, free_port())
        ask(primary, "REPLICAOF", HOST, port)
    else:
        primary.kill()
    ask(replica, "REPLICAOF", "NO", "ONE")
    _move(replica, port)


def _move(server, port):
    ask(server, "CONFIG SET", "port", port)
    server.port = port
