"""How traffic is split among an agent's versions. Each function returns the next entry."""

from parl_schemas.agents import AgentVersion
from parl_schemas.catalog import AgentEntry
from parl_schemas.errors import ConfigError, Conflict

KEPT_VERSIONS = 20


def deployed(
    old: AgentEntry | None, agent: str, name: str, version: AgentVersion, weight: int
) -> AgentEntry:
    """An agent has one canary at most. A version with no weight serves only runs that pin it."""
    if old is None:
        if weight != 100:
            raise Conflict(f"{agent} has no other version to take the rest; leave out the weight")
        return AgentEntry(agent=agent, revision=1, versions={name: version}, weights={name: 100})
    if old.versions.get(name, version) != version:
        same = old.versions[name].module == version.module
        what = "other settings" if same else "another module"
        raise Conflict(f"version {name} of {agent} is deployed with {what}; give a new version")
    main, before = old.main, old.before
    if weight == 100:
        weights = {name: 100}
        before = before if name == main else [*before, main]
    elif name == main:
        raise Conflict(f"{name} is the main version of {agent}; give the weight to another one")
    elif weight:
        weights = {main: 100 - weight, name: weight}
    else:
        weights = {main: 100} if name in old.weights else old.weights
    return _next(old, old.versions | {name: version}, weights, before, name)


def rolled_back(old: AgentEntry) -> AgentEntry:
    if len(old.weights) > 1:
        return _next(old, old.versions, {old.main: 100}, old.before, old.main)
    if not old.before:
        raise Conflict(f"{old.agent} has no version before {old.main} to go back to")
    *before, last = old.before
    return _next(old, old.versions, {last: 100}, before, last)


def removed(old: AgentEntry) -> AgentEntry:
    return AgentEntry(
        agent=old.agent, revision=old.revision + 1, versions={}, weights={}, removed=True
    )


def check_weight(weight: int) -> None:
    if type(weight) is not int or not 0 <= weight <= 100:
        raise ConfigError(f"weight is a whole percentage from 0 to 100, not {weight!r}")


def _next(
    old: AgentEntry,
    versions: dict[str, AgentVersion],
    weights: dict[str, int],
    before: list[str],
    latest: str,
) -> AgentEntry:
    spare = [name for name in versions if name not in (*weights, *before[-1:], latest)]
    dropped = spare[: max(len(versions) - KEPT_VERSIONS, 0)]
    return AgentEntry(
        agent=old.agent,
        revision=old.revision + 1,
        versions={name: version for name, version in versions.items() if name not in dropped},
        weights=weights,
        before=[name for name in before if name not in dropped][-KEPT_VERSIONS:],
        built=old.built,
    )
