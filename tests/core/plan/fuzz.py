"""Fuzzes the parser with atheris: `make fuzz ARGS=-max_total_time=600`.

Any text must give items without raising, the same ones however it is cut, and as valid JSON.
"""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import atheris

with atheris.instrument_imports(include=["parl_core.plan"]):
    from parl_schemas.limits import Limits
    from tests.core.plan.support import parse
    from tests.core.plan.test_chunks import PIECES, PLANS

LIMITS = (Limits(), Limits(max_step_bytes=40, max_nesting=3))


def check(data):
    text = data[1:].decode(errors="surrogateescape")
    choice = data[0] if data else 0
    limits, size = LIMITS[choice > 240], choice % 23 + 1
    whole = parse(text, limits=limits)
    chunks = [text[start : start + size] for start in range(0, len(text), size)]
    assert parse(*chunks, limits=limits, snapshots=choice % 8 == 0) == whole
    json.dumps([asdict(item) for item in whole], allow_nan=False, ensure_ascii=False).encode()


def main():
    with TemporaryDirectory() as folder:
        corpus, words = Path(folder, "corpus"), Path(folder, "words")
        corpus.mkdir()
        for number, plan in enumerate(PLANS):
            (corpus / str(number)).write_bytes(b"\1" + plan.encode(errors="replace"))
        escaped = ("".join(f"\\x{b:02x}" for b in p.encode(errors="replace")) for p in PIECES)
        words.write_text("".join(f'"{piece}"\n' for piece in escaped))
        options = [f"-dict={words}", "-timeout=5", "-max_total_time=60", *sys.argv[1:]]
        atheris.Setup([sys.argv[0], str(corpus), *options], check)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
