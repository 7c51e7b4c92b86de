"""`parl run` in a folder of its own, and Chromium to look at its dashboard."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import Page, sync_playwright

from parl_schemas.errors import ParlError
from scripts.install_tools import CHROMIUM

ROOT = Path(__file__).parent.parent


@contextmanager
def dashboard(app: str, **settings: object) -> Iterator[Page]:
    """A page whose relative addresses go to the gateway."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PARL_", "OPENAI_"))}
    env |= {f"PARL_{name.upper()}": str(value) for name, value in settings.items()}
    env |= {"PARL_APP": app, "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "parl", "run", "--port=0"]
    with (
        TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True) as engine,
    ):
        try:
            lines = (re.search(r"(http://\S+) is ready", line) for line in engine.stdout or ())
            if (ready := next(filter(None, lines), None)) is None:
                raise ParlError("`parl run` ended before it was ready")
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=CHROMIUM.require())
                yield browser.new_page(base_url=ready[1], viewport={"width": 1440, "height": 900})
        finally:
            engine.terminate()
