"""How long a new process takes to import PARL, and to run a first plan."""

import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.load.showing import table, verdict
from benchmarks.support import spread

_HELLO = """
import parl

app = parl.App("trips")

@app.tool(idempotent=True)
async def weather(city: str) -> dict:
    return {"temp": 12 if city == "Oslo" else 25}

plan = '1. weather("Oslo")\\n2. weather("Rome")\\n3. finish([$1.temp, $2.temp])'
print(app.run(plan=plan).answer)
"""
# Each script, what it prints, and its target in seconds.
_SCRIPTS = {
    "Python alone": ("", "", None),
    "`import parl`": ("import parl", "", 0.4),
    "an embedded hello world": (_HELLO, "[12, 25]", 1),
}


def _seconds(source: str, answer: str) -> float:
    """From the start of the process to its exit, in an empty folder."""
    with TemporaryDirectory(prefix="parl-bench-") as folder:
        Path(folder, "script.py").write_text(source)
        began = time.perf_counter()
        printed = subprocess.check_output([sys.executable, "script.py"], cwd=folder, text=True)
        seconds = time.perf_counter() - began
    if printed.strip() != answer:
        sys.exit(f"a script gave a wrong answer: {printed}")
    return seconds


def run(rounds: int) -> None:
    rows = []
    for name, (source, answer, most) in _SCRIPTS.items():
        _seconds(source, answer)  # It may have bytecode to compile.
        times = [_seconds(source, answer) for _ in range(rounds)]
        target = verdict(f"under {most}", statistics.median(times) < most) if most else ""
        rows.append((name, spread(times), target))
    table(("a whole process", "s", "target"), rows)
