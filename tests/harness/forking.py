"""`parl` processes, forked from one that has done their imports, which are most of a start.

The tests of installing and of deploying start theirs from nothing.
"""

import asyncio
import multiprocessing
import os
import runpy
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing import forkserver
from pathlib import Path

import pytest

from parl import ParlError
from tests.client.stack.watching import wait_until

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.harness.preloaded", "tests.harness.forking"])


def _fork(target, *arguments):
    # The fork server starts with the first fork, in whatever folder a test has moved to, and says
    # nothing if it can't find what it is to import.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
        forkserver.ensure_running()
    process = _context.Process(target=target, args=arguments, daemon=True)
    process.start()
    return process


class Forked:
    """It is started, stopped and started again as a `parl.stack.Service` is."""

    def __init__(self, name, env, log, prepare=None):
        """It runs in its log's folder. `prepare` is called in the new process, before it serves."""
        self.name, self.log = name, log
        self._arguments = (name, env, log, prepare)
        self._process = None

    def start(self, wait=True):
        if not self.alive:
            self.log.touch()
            self._logged = self.log.stat().st_size
            self._process = _fork(_serve, *self._arguments)
            self.pid = self._process.pid
        if wait:
            self.wait_ready()

    @property
    def alive(self):
        return self._process is not None and self._process.is_alive()

    def wait_ready(self):
        def output():
            return self.log.read_bytes()[self._logged :].decode(errors="replace")

        wait_until(lambda: not self.alive or " ready\n" in output())
        if " ready\n" not in output():
            raise ParlError(f"{self.name} did not start: {output()}")

    async def ready(self):
        await asyncio.to_thread(self.wait_ready)
        return self

    def stop(self):
        self._process.terminate()
        self._process.join(60)
        self.kill()

    def kill(self):
        """With all that it has started."""
        if self.alive:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self._process.kill()
        self._process.join()


class ForkedCommand:
    """`python -m MODULE ...`, with the methods of `subprocess.Popen` that the tests use.

    Its standard streams are the files `in`, `out` and `err` in the folder `streams`.
    """

    def __init__(self, words, folder, env, streams):
        for name in ("out", "err"):
            (streams / name).touch()
        self._process = _fork(_run_module, words[2:], folder, env, streams)
        self.pid, self.kill = self._process.pid, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        return self.poll()

    def send_signal(self, number):
        os.kill(self.pid, number)


def _run_module(words, folder, env, streams):
    for number, (name, mode) in enumerate([("in", "r"), ("out", "a"), ("err", "a")]):
        with (streams / name).open(mode) as file:
            os.dup2(file.fileno(), number)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = words
    runpy.run_module(words[0], run_name="__main__", alter_sys=True)


def _serve(name, env, log, prepare):
    from parl_cli import main

    assert "tests.harness.preloaded" in sys.modules, "the fork server could not import it"

    def end_with_parent():
        multiprocessing.parent_process().join()
        os.killpg(0, signal.SIGKILL)

    os.setsid()
    threading.Thread(target=end_with_parent, daemon=True).start()
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.chdir(log.parent)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["parl", "serve", name]
    if prepare is not None:
        prepare()
    main()
