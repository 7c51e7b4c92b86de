"""Runs as JSON, lists of runs, and replays. `parl.display` draws a single run."""

import json
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING

from parl import CodeCheck
from parl.display import CONTROL_CHARACTERS, json_text, print_line, safe, show
from parl_schemas.masking import masked
from parl_schemas.outcomes import Outcome, Status, as_text
from parl_schemas.summaries import Summary
from parl_schemas.threads import Turn

if TYPE_CHECKING:
    from parl_core.replay import Replay

_VERDICTS = {
    True: ("This code fits the run", "green"),
    False: ("This code does not fit the run", "red"),
    None: ("This code fits the run as far as can be told", "yellow"),
}


def outcome_as_json(outcome: Outcome) -> str:
    text = outcome.model_dump_json(exclude={"journal", "fingerprint", "type"})
    # JSON itself escapes only some of the characters that a terminal acts on.
    return CONTROL_CHARACTERS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def show_runs(runs: list[Summary]) -> None:
    if not runs:
        print("No runs.")
    width = max((len(run.request_id) for run in runs), default=0)
    for run in runs:
        began = datetime.fromtimestamp(run.created_at / 1000).strftime("%Y-%m-%d %H:%M:%S")
        steps = [
            f"step {step.step} ({step.tool}) {step.status}"
            for step in run.steps
            if step.status in (Status.WAITING, Status.UNKNOWN)
        ]
        count = "1 step" if len(run.steps) == 1 else f"{len(run.steps)} steps"
        detail = ", ".join(steps[:3]) or run.error or count
        print(
            safe(f"{run.request_id:{width}}  {began}  {run.status:9}  {' '.join(detail.split())}")
        )


def show_turns(turns: list[Turn]) -> None:
    if not turns:
        print("No turns.")
    for turn in turns:
        print_line(safe(f"{turn.request_id}  {turn.status}"), "bold")
        print_line(safe(" ".join(filter(None, [">", turn.agent, turn.question or "(a plan)"]))))
        for call in turn.calls:
            result = json_text(call.error or call.output, 200)
            print_line(
                f"  {safe(call.tool)} {json_text(call.args, 200)} {call.status} {result}", "dim"
            )
        if turn.answer is not None or turn.error:
            print_line(safe(turn.error or "" if turn.answer is None else as_text(turn.answer)))
        print()


def show_replay(replay: "Replay", check: CodeCheck | None) -> None:
    for moment in replay.story:
        print_line(f"{moment.at - replay.story[0].at:>7} ms  {safe(moment.cause)}", "bold")
        for effect in moment.effects:
            print_line(f"{'':12}{safe(effect)}")
    if (view := replay.status()) is not None:
        print()
        show(view)
    if check is not None:
        print()
        for call in check.new_calls:
            print_line(f"new: {safe(call)}")
        verdict, style = _VERDICTS[check.fits]
        print_line(f"{verdict}: {safe(check.cause)}" if check.cause else f"{verdict}.", style)


def replay_as_json(replay: "Replay", check: CodeCheck | None) -> str:
    view = replay.status()
    outcome = None if view is None else json.loads(outcome_as_json(masked(view)))
    shown = {"story": [asdict(moment) for moment in replay.story], "outcome": outcome}
    return json.dumps(shown if check is None else shown | {"check": asdict(check)})
