"""A run that outlives a deploy: of its tools, or of the engine.

A run pins a catalog, but its calls go to whatever code is running. An executor whose version of a
tool has more safeguards sends the call back, and names its own catalog entry. The run adds that
entry to its catalog, which then has the more careful of the two profiles.
"""

from parl_core.machine import calls, masking, planning, reuse, speculation
from parl_core.machine.state import Phase
from parl_core.machine.transition import Transition
from parl_schemas.catalog import RULES, AgentEntry, AppEntry
from parl_schemas.tools import Safeguards


def add_entry(tx: Transition, entry: str) -> None:
    run, old = tx.run, tx.catalog
    version = "+".join([*(name for name in run.catalog.split("+") if name != entry), entry])
    if version == run.catalog or version not in tx.catalogs:
        return
    running = calls.running(run)
    for call in running:
        call.ledgered = calls.is_ledgered(tx, call)  # By the profile that it was dispatched with.
    run.catalog = version
    tx.catalog = new = tx.catalogs[version]
    for call in running:
        before, now = (c.tools[call.tool].safeguards or Safeguards() for c in (old, new))
        must_wait = now.held and not before.held and run.phase is Phase.PLANNING
        if call.undoes is None and (must_wait or (now.approval and not before.approval)):
            call.lacks_safeguard = True
    for step in run.graph.steps.values():
        masking.learn_from_step(tx, step)
        if step.speculative_calls and not new.tools[step.plan.tool].profile.speculative:
            speculation.drop(tx, step)
    for call in run.calls.by_id.values():
        masking.learn_from_call(tx, call)
    reuse.reindex(tx)


def add_newer_entries(tx: Transition, version: str) -> None:
    """An app agent's new code may call tools and agents that came after its run began."""
    for name in version.split("+") if version in tx.catalogs else ():
        entry = tx.catalogs.entry(name)
        is_new_agent = isinstance(entry, AgentEntry) and entry.agent not in tx.catalog.agents
        if is_new_agent or (isinstance(entry, AppEntry) and name not in tx.run.catalog.split("+")):
            add_entry(tx, name)


def take_rules(tx: Transition, rules: int) -> None:
    """They apply from this record on. Up to here, a replay must decide as the older engine did."""
    if tx.run.rules < rules <= RULES:
        tx.run.rules = rules
        planning.recover_replan_starts(tx.run)
        reuse.reindex(tx)
