"""Real processes, started as a user would start them from one folder.

Imports are most of a command's time, so a shell may fork its commands from a process that has done
them. A command with an `env` of its own always gets a new interpreter.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from secrets import token_hex

from tests.client.stack.watching import wait_until
from tests.harness.fleet import PARL, environment
from tests.harness.forking import ForkedCommand
from tests.harness.waiting import PATIENCE_S

APP = "tests.cli.shop:app"


class Command:
    """Its output goes to files, which can be read while it runs and never fill up."""

    def __init__(self, words, folder, env, stdin, fork=False):
        self._files = Path(tempfile.mkdtemp(dir=folder, prefix="command"))
        (self._files / "in").write_text(stdin, encoding="utf-8")
        if fork:
            self.process = ForkedCommand(words, folder, env, self._files)
            return
        with (
            (self._files / "in").open() as source,
            (self._files / "out").open("w") as out,
            (self._files / "err").open("w") as err,
        ):
            self.process = subprocess.Popen(
                words, cwd=folder, env=env, stdin=source, stdout=out, stderr=err
            )

    @property
    def out(self):
        return (self._files / "out").read_text(encoding="utf-8", errors="replace")

    @property
    def err(self):
        """Without the warning that any tool may get when the machine holds its process up."""
        text = (self._files / "err").read_text(encoding="utf-8", errors="replace")
        return re.sub(r"(?m)^.* blocked the event loop for .*\n", "", text)

    def ends(self, code=0):
        assert self.process.wait(PATIENCE_S) == code, self.out + self.err
        return self

    def json(self, code=0):
        return json.loads(self.ends(code).out)

    def error(self):
        """The one line that a failed command writes."""
        lines = self.ends(1).err.splitlines()
        assert len(lines) == 1 and lines[0].startswith("error: "), self.err
        return lines[0].removeprefix("error: ")

    def prints(self, text):
        wait_until(lambda: self.process.poll() is not None or text in self.out)
        assert text in self.out, self.out + self.err
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()


class Shell:
    """Commands start at once and run side by side; `ends`, `json` and `error` wait."""

    def __init__(self, folder, fork=False, **settings):
        self.folder = folder
        self.fork = fork
        self.settings = settings
        self.id = f"r{token_hex(4)}"
        self._commands = []

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for command in self._commands:
            command.kill()

    def _start(self, words, stdin="", env=None, **settings):
        fork = self.fork and env is None and words[1] == "-m"
        env = environment(self.settings | settings) | (env or {})
        self._commands.append(Command([*map(str, words)], self.folder, env, stdin, fork))
        return self._commands[-1]

    def parl(self, *words, **options):
        return self._start([*PARL, *words], **options)

    def python(self, *words, **options):
        return self._start([sys.executable, *words], **options)

    def exec(self, plan, *words, **options):
        return self.parl("exec", "-", *words, stdin=plan, **{"app": APP} | options)

    def script(self, plan, id=None, **options):
        """A script that calls `app.run`."""
        return self.python("-m", "tests.cli.shop", id or self.id, plan, **options)

    def effects(self, id=None):
        path = self.folder / f"{id or self.id}.effects"
        return path.read_text().splitlines() if path.exists() else []

    def sees(self, effect, id=None):
        wait_until(lambda: effect in self.effects(id))

    def let_go(self, id=None):
        (self.folder / f"{id or self.id}.go").touch()
