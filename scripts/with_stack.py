"""Run a command against a temporary `parl up`: python -m scripts.with_stack COMMAND...

The stack takes its settings, such as PARL_APP, from the environment.
"""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from parl.stack import Service
from parl_schemas.errors import ParlError


@contextmanager
def temporary_stack(env: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Start the stack with `env`, and yield `env` plus the addresses that a client needs."""
    with tempfile.TemporaryDirectory(prefix="parl-") as directory:
        log = Path(directory, "up.log")
        command = [sys.executable, "-m", "parl", "up"]
        stack = Service("parl up", command, {**env, "PARL_DATA_DIR": directory}, log)
        stack.start_timeout = 900  # It may have to download Java and Kafka.
        stack.stop_timeout = 60
        print(
            "Starting Kafka, Redis and the services (the first time, this downloads Kafka)",
            flush=True,
        )
        try:
            try:
                stack.start()
            except ParlError as error:
                raise ParlError("`parl up` did not start; its output is above") from error
            lines = log.read_text(errors="replace").splitlines()
            found = [line for line in lines if line.startswith(("PARL_KAFKA=", "PARL_REDIS="))]
            yield {**env, **dict(line.split("=", 1) for line in found)}
        except (ParlError, subprocess.SubprocessError):
            # The log is about to be deleted.
            print(log.read_text(errors="replace"), end="", file=sys.stderr)
            raise
        finally:
            stack.stop()


def run(work: Callable[[], object]) -> None:
    """Do a script's work, so that a signal unwinds it and an error is one line."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        work()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode if error.returncode > 0 else 128 - error.returncode)
    except (ParlError, OSError, subprocess.TimeoutExpired) as error:
        sys.exit(f"error: {error}")


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with temporary_stack(os.environ) as env:
        subprocess.run(sys.argv[1:], env=env, check=True)


if __name__ == "__main__":
    run(main)
