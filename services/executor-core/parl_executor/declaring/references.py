"""Start-up checks of what profiles refer to: undos, fallbacks, dependencies and pools."""

from collections import Counter
from collections.abc import Iterable, Mapping

from parl_executor.declaring.tables import located
from parl_executor.tool import AppAgent, Tool, is_callable
from parl_executor.verifiers import Verifier
from parl_schemas.catalog import MAX_ENTRY_BYTES
from parl_schemas.codec import encode
from parl_schemas.errors import ConfigError, suggest
from parl_schemas.tools import ToolProfile, fallback_problem


def referenced_names(tools: Iterable[Tool]) -> set[str]:
    profiles = [tool.spec.profile for tool in tools]
    return {n for p in profiles for n in (p.undo, p.fallback, *p.implicit_deps) if n is not None}


def dependencies(tool: Tool, known: Mapping[str, Tool]) -> list[str]:
    """The tool's `implicit_deps`, followed transitively."""
    found = list(dict.fromkeys(tool.spec.profile.implicit_deps))
    for name in found:
        found += [n for n in known[name].spec.profile.implicit_deps if n not in found]
    return found


def check_references(tools: Iterable[Tool], pools: Mapping[str, int]) -> None:
    known: dict[str, Tool] = {}
    for tool in tools:
        first = known.setdefault(tool.spec.name, tool)
        if first is not tool:
            raise ConfigError(f"{tool.where}: the name {tool.spec.name} is taken by {first.where}")
    for check in (_check_names, _check_profile):
        for tool in known.values():
            with located(tool.where):
                check(tool, known)
    for tool in known.values():
        # With no sizes set, each pool has one place. If some are set, a missing one is a mistake.
        for name in set(tool.spec.profile.resources) - pools.keys() if pools else ():
            raise ConfigError(
                f"{tool.where}: resources: the setting resources gives {name} no size"
                + suggest(name, pools)
            )


def check_size(tools: Iterable[Tool]) -> None:
    """All the tools of one executor must fit in one record of the catalog."""
    sizes: Counter[str] = Counter()
    for tool in tools:
        sizes[tool.where.partition(".tools.")[0]] += len(encode(tool.spec))
    if sizes.total() > MAX_ENTRY_BYTES:
        raise ConfigError(
            f"{sizes.most_common(1)[0][0]}: the tools take {sizes.total() / 1e6:.1f} MB of the "
            f"catalog, which holds {MAX_ENTRY_BYTES / 1e6:g} MB; serve fewer, as with include"
        )


def _check_names(tool: Tool, known: Mapping[str, Tool]) -> None:
    profile = tool.spec.profile
    callable_ = [n for n, t in known.items() if is_callable(t) and not isinstance(t, Verifier)]
    for key, name in (("undo", profile.undo), ("fallback", profile.fallback)):
        if name is not None and name not in callable_:
            hint = suggest(name, callable_)
            raise ConfigError(f"its {key}, {name}, is not a tool of this app{hint}")
    for name in profile.implicit_deps:
        if name not in known or isinstance(known[name], AppAgent):
            hint = suggest(name, known)
            raise ConfigError(f"implicit_deps: {name} is neither a tool nor a check{hint}")


def _check_profile(tool: Tool, known: Mapping[str, Tool]) -> None:
    spec, profile = tool.spec, tool.spec.profile
    if tool.is_check and (spec.parameters.get("required") or profile.has_effects):
        raise ConfigError("a check is a read that needs no arguments")
    if (profile.batch_size or 1) > 1 and tool.bulk is None:
        raise ConfigError(
            f"batch_size needs a bulk form: @{spec.name}.batch in Python, or batch in parl.toml"
        )
    if spec.name in dependencies(tool, known):
        raise ConfigError("implicit_deps: it depends on itself")
    if profile.undo is not None:
        _check_undo(profile, known[profile.undo])
    if profile.fallback is not None:
        if cause := fallback_problem(spec, known[profile.fallback].spec):
            raise ConfigError(f"fallback: {profile.fallback} can't stand in, as {cause}")
        chain = [spec.name]
        while (name := known[chain[-1]].spec.profile.fallback) is not None:
            if name in chain:
                raise ConfigError(f"fallback: {' -> '.join([*chain, name])} goes in a circle")
            chain.append(name)


def _check_undo(profile: ToolProfile, undo: Tool) -> None:
    schema = undo.spec.parameters
    given = {"args", "output"} if profile.undo_args is None else set(profile.undo_args)
    takes = given <= schema.get("properties", {}).keys() or schema.get("additionalProperties")
    if not takes or not given >= set(schema.get("required", ())):
        wanted = " and ".join(sorted(given)) or "no arguments"
        raise ConfigError(f"to undo it, {undo.spec.name} must take {wanted}; see undo_args")
