"""Ask a real model a question through Kafka, print the transcript, and judge the outcome."""

import json
import os
import subprocess
import sys
from typing import Any

from parl_infra.programs.cache import cache_dir
from parl_schemas.errors import ParlError
from scripts.local_model import MODEL, ModelServer
from scripts.with_stack import run, temporary_stack

QUESTION = "Is it colder in Madrid or Lisbon?"
CITIES = ("Madrid", "Lisbon")


def ask(env: dict[str, str]) -> dict[str, Any]:
    command = [sys.executable, "-m", "parl", "ask", "--json", QUESTION]
    result = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, timeout=600)
    try:
        return dict(json.loads(result.stdout))
    except ValueError:
        raise ParlError(
            f"`parl ask` exited with code {result.returncode} and no outcome: {result.stdout!r}"
        ) from None


def print_transcript(outcome: dict[str, Any]) -> None:
    print(f"\nModel: {MODEL}\nQuestion: {QUESTION}\nPlan:")
    for line in (outcome.get("plan") or "").splitlines():
        print(f"  {line}")
    print("Steps:")
    for number, step in outcome["steps"].items():
        args, output = json.dumps(step.get("args")), json.dumps(step.get("output"))
        print(f"  {number}. {step['tool']} {args} {step['status']} {output}")
    for field in ("answer", "status", "error", "usage"):
        if outcome.get(field) is not None:
            print(f"{field.title()}: {outcome[field]}", flush=True)


def problems(outcome: dict[str, Any]) -> list[str]:
    asked = [
        step["args"].get("city")
        for step in outcome["steps"].values()
        if step["tool"] == "weather" and step["status"] == "SUCCESS"
    ]
    found = [f"no weather call succeeded for {city}" for city in CITIES if city not in asked]
    if outcome["status"] != "SUCCESS":
        found.append(f"the run ended {outcome['status']}")
    answer = outcome.get("answer")
    if not isinstance(answer, str) or not answer.strip():
        found.append("the answer is not text, or is empty")
    return found


def main() -> None:
    with ModelServer(cache_dir() / "logs") as model:
        settings = {
            "PARL_APP": "examples.weather:app",
            "PARL_MODEL": MODEL,
            "PARL_MODEL_URL": model.address,
            "PARL_MODEL_API_KEY": "unused",  # In place of a real key in the environment.
            "PARL_MODEL_TEMPERATURE": "0",
        }
        with temporary_stack({**os.environ, **settings}) as env:
            outcome = ask(env)
            print_transcript(outcome)
            if found := problems(outcome):
                raise ParlError("; ".join(found))


if __name__ == "__main__":
    run(main)
