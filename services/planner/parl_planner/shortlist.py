"""The tools to show a model when there are too many for one prompt."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest

from parl_planner.toolset import MAX_CHAT_TOOLS, Toolset
from parl_schemas.built_ins import ASK_USER, SEARCH
from parl_schemas.messages import PlanRequest
from parl_schemas.settings import Settings
from parl_schemas.threads import Turn

_RECENT = 2  # Earlier messages that count as part of the request.
_MAX_USED = 8
_IN_DETAIL = 4


def shown_tools(
    tools: Toolset, request: PlanRequest, turns: Sequence[Turn], settings: Settings
) -> Toolset:
    """All of the tools if they fit. Otherwise those in use, the best matches, and the search."""
    is_native, room = settings.model_spelling == "native", settings.model_tools_chars
    if tools.size(is_native) <= room and not (is_native and len(tools.specs) > MAX_CHAT_TOOLS):
        return tools
    chosen, room = dict[str, bool](), room // 2
    for name in dict.fromkeys(_wanted(tools, request, turns)):
        one = {name: len(chosen) < _IN_DETAIL}
        size = tools.in_brief(one).size(is_native) + 1
        # However large, the best match is shown.
        if len(chosen) < MAX_CHAT_TOOLS and (size <= room or len(chosen) <= 1):
            chosen |= one
            room -= size
    return tools.in_brief(chosen)


def _wanted(tools: Toolset, request: PlanRequest, turns: Sequence[Turn]) -> Iterator[str]:
    """The most wanted first."""
    calls = [*(c for step in request.steps.values() for c in step.calls), *(request.made or ())]
    searches = [str((call.args or {}).get("query")) for call in calls if call.tool == SEARCH]
    history = [message.content for message in (request.brief and request.brief.history) or ()]
    history += [turn.question or "" for turn in turns]
    problems = request.rejected.problems if request.rejected else []
    texts = [*reversed(searches), request.question, request.reason or "", *problems[:1]]
    rankings: list[Iterable[str]] = [
        [tool.name for tool in tools.index.search(text)] for text in texts + history[-_RECENT:]
    ]
    used = [call.tool for turn in turns[-_RECENT:] for call in turn.calls]
    used += [call.tool for call in calls]
    rankings.insert(1, list(dict.fromkeys(reversed(used)))[:_MAX_USED])
    if tools.can_search:
        yield SEARCH
    best, *rest = [*chain.from_iterable(zip_longest(*rankings)), None]
    yield from (name for name in (best, ASK_USER, *rest) if name in tools.specs and name)
    yield from islice(tools.specs, MAX_CHAT_TOOLS)  # If few match, these show what there is.
