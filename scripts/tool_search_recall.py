"""Measures the prompts for GitHub's API: their size, and how often they show the needed tool.

A model wrote the 50 requests of github_requests.tsv, and labelled each with its operation. The
ranking was tuned on other requests. The model that is prompted here is scripted.
"""

import argparse
import asyncio
import json
import re
from pathlib import Path
from typing import Any

import parl
from parl.testing import ScriptedModel

_REPLIES = {"numbered": "1. finish(0)", "python": "finish(0)", "native": "Done."}


async def measure(file: Path) -> None:
    lines = Path(__file__).with_name("github_requests.tsv").read_text(encoding="utf-8").splitlines()
    api = {"github": {"file": str(file.absolute()), "url": "http://127.0.0.1:1"}}
    print(f"| spelling | needed tool shown, of {len(lines)} | tools shown | largest prompt |")
    print("|---|---|---|---|")
    async with ScriptedModel() as model:
        tables = {name: {"spelling": name} for name in _REPLIES}
        settings: dict[str, Any] = {"data_dir": ":memory:", "openapi": api, "models": tables}
        async with parl.connect(parl.App("github"), **settings | model.settings) as client:
            for spelling in _REPLIES:
                hits, counts, sizes = 0, [], []
                for operation, request in (line.split("\t") for line in lines):
                    model.says(_REPLIES[spelling])
                    await client.run(request, model=spelling)
                    sent = model.requests[-1]
                    text = "\n".join(message["content"] for message in sent["messages"])
                    shown = [tool["function"]["name"] for tool in sent.get("tools", ())]
                    listing = sent["messages"][-1]["content"]
                    shown = shown or re.findall(r"^- ([\w.\-]+)\(", listing, re.MULTILINE)
                    hits += _letters(operation) in map(_letters, shown)
                    counts.append(len(shown))
                    sizes.append(len(text) + len(json.dumps(sent.get("tools", ""))))
                print(
                    f"| `{spelling}` | {hits} | {min(counts)} to {max(counts)} | {max(sizes):,} |"
                )


def _letters(name: str) -> str:
    return re.sub(r"[^a-z]", "", name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="api.github.com.json, from @octokit/openapi")
    asyncio.run(measure(parser.parse_args().file))
