"""A child process that never outlives this one, and whose output is watched."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from parl_schemas.errors import ParlError

# The guard leads the child's process group and reads a pipe that only we write to. However we
# die, the pipe closes and the guard kills the group. PR_SET_PDEATHSIG would miss grandchildren,
# and it fires when the *thread* that started the child ends.
_GUARD = ("/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0")
_CAUSE = re.compile(r"error|exception|fatal|fail|invalid|can't|cannot", re.IGNORECASE)
_STACK_FRAME = re.compile(r"\s+(at |\.\.\. \d+ more)")


def say(text: str) -> None:
    """Write a line to stderr, which a closed terminal may have taken away."""
    with contextlib.suppress(OSError, ValueError):
        sys.stderr.write(text + "\n")
        sys.stderr.flush()


class Child:
    """One run of a command, in a process group that a terminal's Ctrl-C does not reach."""

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        log: Path | None = None,
        cwd: Path | None = None,
        ready: re.Pattern[str] | None = None,
    ) -> None:
        self._name = name
        self._log = log
        self._ready_line = ready
        self.ready = False
        self._started_at = time.monotonic()
        self._tail: deque[str] = deque(maxlen=200)
        with contextlib.ExitStack() as undo:
            try:
                sink = None
                if log:
                    log.parent.mkdir(parents=True, exist_ok=True)
                    sink = undo.enter_context(log.open("ab", buffering=0))
                self._guard = undo.enter_context(
                    subprocess.Popen(
                        _GUARD,
                        stdin=subprocess.PIPE,
                        stdout=subprocess.DEVNULL,
                        stderr=subprocess.DEVNULL,
                        process_group=0,
                    )
                )
                self._process = subprocess.Popen(
                    command,
                    env=env,
                    cwd=cwd,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    process_group=self._guard.pid,
                )
            except OSError as error:
                raise ParlError(f"cannot start {name}: {error}") from error
            undo.pop_all()
        self._reader = threading.Thread(target=self._read, args=(sink,), name=name, daemon=True)
        self._reader.start()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def poll_ready(self, timeout: float) -> bool:
        """Whether the ready line has come. Raises if it exits first, or after `timeout` seconds."""
        if self.ready:
            return True
        if not self.alive:
            self.kill()  # Reads the remaining output, which may hold the ready line.
            if not self.ready:
                raise self.failure(f"{self.exit_reason} before it was ready")
        elif time.monotonic() - self._started_at > timeout:
            self.kill()
            raise self.failure(f"was not ready within {timeout:g} s")
        return self.ready

    def finish(self) -> None:
        """Let the command run to its end, and raise unless it succeeded."""
        try:
            code = self._process.wait()
        finally:
            self.kill()
        if code:
            raise self.failure(self.exit_reason)

    def stop(self, timeout: float) -> None:
        """Ask the child to end, and kill it if it has not within `timeout` seconds."""
        try:
            self._process.terminate()
            self._process.send_signal(signal.SIGCONT)  # A frozen process can't act on SIGTERM.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout)
        finally:
            self.kill()

    def kill(self) -> None:
        """Kill the child and all that it started, and read the rest of its output."""
        # Once the guard is reaped, an unrelated process may reuse the group's id.
        if self._guard.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.communicate()
        self._process.kill()
        self._process.wait()
        self._reader.join(2)  # A daemon that left the group may hold the pipe open for ever.

    @property
    def exit_reason(self) -> str:
        """How the child ended, as the rest of a sentence that starts with its name."""
        code = self._process.wait()
        return f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"

    def failure(self, what: str) -> ParlError:
        """An error that quotes the last output and says where the rest is."""
        lines = list(self._tail)
        last = lines[-4:]
        # A server says why it fails, then logs a long shutdown.
        causes = [line for line in lines if _CAUSE.search(line)]
        shown = [line for line in causes[-2:] if line not in last] + last
        output = " | ".join(line[:300] for line in shown) or "none"
        where = f"; see {self._log}" if self._log else ""
        return ParlError(f"{self._name} {what}{where}; last output: {output}")

    def _read(self, sink: IO[bytes] | None) -> None:
        assert self._process.stdout
        with self._process.stdout as output, sink or contextlib.nullcontext():
            for raw in output:
                line = raw.decode(errors="replace").rstrip()
                if sink is None:
                    say(f"{self._name} | {line}")
                else:
                    with contextlib.suppress(OSError):  # A full disk must not block the child.
                        sink.write(raw)
                if line and not _STACK_FRAME.match(line):
                    self._tail.append(line.strip())
                if self._ready_line and not self.ready and self._ready_line.search(line):
                    self.ready = True
