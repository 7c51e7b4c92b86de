"""Scores the real small model's plans for 30 of BFCL's questions, with and without a grammar and
repair. A plan is valid if its run had no plan error, and right if it made just the expected calls.
"""

import argparse
import asyncio
import re
import sys
from typing import Any

import parl
from parl_infra.programs.cache import cache_dir
from scripts.local_model import MODEL, ModelServer
from scripts.with_stack import run
from tests.harness.data import DATA, json_schema, rows

Row = dict[str, Any]


def accepts(choice: Any, given: Any) -> bool:
    """As BFCL compares: text without case, spaces or punctuation, and a dict by its own choices."""
    if isinstance(choice, dict):
        return isinstance(given, dict) and fits(choice, given)
    if isinstance(choice, list):
        same_size = isinstance(given, list) and len(given) == len(choice)
        return same_size and all(map(accepts, choice, given))
    if isinstance(choice, str) and isinstance(given, str):
        choice, given = (re.sub(r"[ ,./\-_*^]", "", text).lower() for text in (choice, given))
    return bool(choice == given)


def fits(accepted: dict[str, list[Any]], args: dict[str, Any]) -> bool:
    return args.keys() <= accepted.keys() and all(
        any(accepts(choice, args.get(name, "")) for choice in choices)
        for name, choices in accepted.items()
    )


def is_right(outcome: parl.Outcome, truth: list[Row]) -> bool:
    made = [call.args or {} for step in outcome.steps.values() for call in step.calls]
    for (accepted,) in (call.values() for call in truth):
        match = next((args for args in made if fits(accepted, args)), None)
        if match is None:
            return False
        made.remove(match)
    return not made


async def plan(row: Row, **settings: Any) -> tuple[parl.Outcome, bool]:
    """The run as it stood when its plan was accepted or given up, and whether it was accepted."""
    app, (function,) = parl.App("bfcl"), row["function"]
    schema = json_schema(function["parameters"]) | {"additionalProperties": False}

    @app.tool(
        name=function["name"],
        description=function["description"],
        parameters=schema,
        idempotent=True,
    )
    async def tool(**args: Any) -> str:
        return "done"

    async with parl.connect(app, data_dir=":memory:", max_replans=0, **settings) as client:
        run = await client.submit(row["question"][0][0]["content"])
        async for event in run.events():
            if event.kind == "text":  # The joiner's answer is not scored.
                await run.cancel()
        outcome = await run.result()
    joined = outcome.status != "FAILED" or "(max_replans)" in (outcome.error or "")
    return outcome, joined and bool(outcome.steps)


async def score(url: str, count: int) -> None:
    truths = {row["id"]: row["ground_truth"] for row in rows("bfcl/parallel_answers.jsonl")}
    questions = rows("bfcl/parallel.jsonl")[:: 200 // count][:count]
    model = {"model": MODEL, "model_url": url, "model_api_key": "unused"}
    model |= {"model_temperature": "0", "model_max_tokens": "300"}
    table = []
    for grammar in ("none", "auto"):
        plain, repaired = [], []
        for row in questions:
            outcome, valid = await plan(row, model_grammar=grammar, **model)
            repaired.append((valid, valid and is_right(outcome, truths[row["id"]])))
            # With no repair, the run would have failed where this one was first sent back.
            sent_back = any(note.startswith("sent back") for note in outcome.notes)
            plain.append((False, False) if sent_back else repaired[-1])
            print(row["id"], grammar, plain[-1], repaired[-1], outcome.error or "", file=sys.stderr)
        for repair, scores in (("no", plain), ("yes", repaired)):
            valid, right = map(sum, zip(*scores, strict=True))
            table.append(
                f"| {'no' if grammar == 'none' else 'yes'} | {repair} | {valid} | {right} |"
            )
    print(
        f"\n| grammar | repair | valid, of {count} | right |\n|---|---|---|---|", *table, sep="\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=30, choices=range(1, 201), metavar="N")
    count = parser.parse_args().questions
    if not DATA.is_dir():
        print("BFCL's questions are not in ../shared/data, so they are skipped.")
        return
    with ModelServer(cache_dir() / "logs") as server:
        asyncio.run(score(server.address, count))


if __name__ == "__main__":
    run(main)
