"""A run that outlives a deploy: of its tools, or of the engine.

A run pins a catalog, but its calls go to whatever code is running. An executor whose version of a
tool asks for more care sends the call back, and names its own entry. The run adds that entry to
its catalog, which then has the more careful of the two profiles.
"""

from parl_core.machine import calls, masking, reuse, speculation
from parl_core.machine.state import Phase
from parl_core.machine.transition import Transition
from parl_schemas.catalog import RULES
from parl_schemas.outcomes import Status
from parl_schemas.tools import Safeguards


def add_entry(tx: Transition, entry: str) -> None:
    run, old = tx.run, tx.catalog
    version = "+".join([*(name for name in run.catalog.split("+") if name != entry), entry])
    if version == run.catalog or version not in tx.catalogs:
        return
    running = [call for call in run.calls.values() if call.status is Status.RUNNING]
    for call in running:
        call.ledgered = calls.is_ledgered(tx, call)
    run.catalog, run.offered = version, None
    tx.catalog = new = tx.catalogs[version]
    for call in running:
        before, now = (
            catalog.tools[call.tool].safeguards or Safeguards() for catalog in (old, new)
        )
        must_wait = now.held and not before.held and run.phase is Phase.PLANNING
        if call.undoes is None and (must_wait or (now.approval and not before.approval)):
            call.ungated = True
    for step in run.steps.values():
        masking.foresee(tx, step)
        if step.guesses and not new.tools[step.plan.tool].profile.speculative:
            speculation.drop(tx, step)
    for call in run.calls.values():
        masking.learn(tx, call)
    reuse.match_anew(tx)


def take_rules(tx: Transition, rules: int) -> None:
    """From this record on. Until here, a replay must decide as the older engine did."""
    run = tx.run
    if run.rules < rules <= RULES:
        run.rules, run.offered = rules, None
        run.plan_starts = run.plan_starts or [run.first_id] * bool(run.replans)
        reuse.match_anew(tx)
