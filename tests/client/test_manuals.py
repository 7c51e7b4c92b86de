"""The Python examples of the manuals run, and print what their comments say."""

import re
import subprocess
import sys

import pytest

from tests.harness.fleet import ROOT


@pytest.mark.parametrize("page", ["cli.md", "tools.md"])
def test_a_manuals_example_prints_what_it_says(page, tmp_path):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    out = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert out.splitlines() == re.findall(r"print\(.*  # (.*)", code)
