"""Somebody with a new environment, and nothing of the checkout."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from scripts.install_tools import PYTHONS
from tests.cli.shell import Command, Shell
from tests.harness.fleet import ROOT, environment

UV = [sys.executable, "-m", "uv", "--quiet", "--no-python-downloads"]


def run(*words, **options):
    subprocess.run([*map(str, words)], check=True, **options)


class User(Shell):
    """A shell whose `parl` and `python` are those of a new environment."""

    def __init__(self, folder, python):
        super().__init__(folder / "home")
        self.folder.mkdir(parents=True)
        self.venv = folder / "venv"
        run(*UV, "venv", "--python", PYTHONS[python].require(), self.venv)

    def install(self, *words):
        run(*UV, "pip", "install", "--python", self.venv, *words)

    def follow(self, advice):
        """Runs the command that an error gives for a missing extra."""
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])  # For uv.
        run(*shlex.split(advice.partition("; run: ")[2]), env=os.environ | {"PATH": path})

    def says_hello(self):
        hello = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[0]
        (self.folder / "hello.py").write_text(hello)
        return self.python("hello.py").ends().out == "[12, 25]\n"

    def parl(self, *words, **options):
        return self._start([self.venv / "bin/parl", *words], **options)

    def python(self, *words, **options):
        return self._start([self.venv / "bin/python", *words], **options)

    def _start(self, words, stdin="", env=None, **settings):
        whole = environment(self.settings | settings) | (env or {})
        clean = {k: v for k, v in whole.items() if not k.startswith(("PYTHON", "VIRTUAL"))}
        self._commands.append(Command([*map(str, words)], self.folder, clean, stdin))
        return self._commands[-1]
