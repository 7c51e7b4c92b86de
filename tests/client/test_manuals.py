"""The Python examples of the manuals run, and print what their comments say."""

import re
import signal
import subprocess
import sys

import pytest

from tests.cli.shell import Shell
from tests.harness.fleet import ROOT


@pytest.mark.parametrize("page", ["cli.md", "gates.md", "models.md", "tools.md"])
def test_a_manuals_example_prints_what_it_says(page, tmp_path):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    out = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert out.splitlines() == re.findall(r"print\(.*  # (.*)", code)


def test_the_readmes_hello_world_runs_embedded_and_on_parl_up(tmp_path):
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    code = re.findall(r"```python\n(.*?)```", text, re.DOTALL)[0]
    assert len(code.splitlines()) <= 15
    (tmp_path / "hello.py").write_text(code)
    with Shell(tmp_path) as shell:
        assert shell.python("hello.py").ends().out == "[12, 25]\n"
        up = shell.parl("up", "--app", "hello:app").prints("ready")
        kafka = re.search("PARL_KAFKA=(.*)", up.out)[1]
        assert shell.python("hello.py", kafka=kafka).ends().out == "[12, 25]\n"
        assert "SUCCESS" in shell.parl("runs", kafka=kafka).ends().out
        up.process.send_signal(signal.SIGTERM)
        up.ends()
