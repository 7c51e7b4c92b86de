"""Keeping a run's secret arguments out of its events. Only for a catalog that has any."""

from parl_orchestrator.machine.state import CallState, Run
from parl_orchestrator.machine.turn import Turn
from parl_schemas.masking import Scrubber, secrets_in
from parl_schemas.outcomes import Status


def secrets_of(turn: Turn, call: CallState) -> list[str]:
    """A fallback gets the arguments of the call that it takes, and so does an undo."""
    found: list[str] = []
    for one in (call, turn.run.calls[call.undoes]) if call.undoes else (call,):
        for tool in {one.tool, one.server} & turn.catalog.secretive:
            found += secrets_in(one.args, turn.catalog.tools[tool].secret)
    return sorted(set(found))


def learn(turn: Turn, call: CallState) -> None:
    if call.tool in turn.catalog.secretive:
        for secret in secrets_of(turn, call):
            if secret not in turn.run.secrets:
                scrubber_of(turn.run).add(secret)
                turn.run.secrets[secret] = None


def scrubber_of(run: Run) -> Scrubber:
    known: Scrubber = run.scrubber or Scrubber(run.secrets)
    run.scrubber = known
    return known


def scrub(run: Run, start: int) -> None:
    """The journal's entries from this one on, before anybody has read them."""
    scrubber = scrubber_of(run)
    for index in range(start, len(run.journal)):
        ms, what, step, tool, attempt, detail = run.journal[index]
        if what == Status.WAITING:
            detail = detail | {"args": scrubber.value(detail["args"])}
        elif what == "restart":
            detail = [scrubber.text(detail[0]), detail[1]]
        elif what != "end" and isinstance(detail, str):
            detail = scrubber.text(detail)
        run.journal[index] = (ms, what, step, tool, attempt, detail)
