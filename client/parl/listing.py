"""A tenant's runs, turns, tools and latencies. A page filters the runs that the store selects."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from math import ceil

from parl.request_options import checked_thread
from parl.transports.base import Transport
from parl_infra import latency
from parl_infra.tasks import now_ms
from parl_schemas.errors import ConfigError, ParlError
from parl_schemas.masking import masked
from parl_schemas.outcomes import Outcome, Status
from parl_schemas.stats import Heatmap, ToolStatus
from parl_schemas.summaries import CURSOR_PATTERN, Page, Position, Selection, Summary
from parl_schemas.threads import Turn
from parl_schemas.tool_errors import last_error_in

_BATCH = 200
_MAX_READ = 2000  # For one page.
_OTHER_RUN_S = 1  # A live run's orchestrator may be away, and a list must not wait for it.
_OVERFETCH, _MAX_MATCHES = 10, 1000  # The filters apply after the search.


@dataclass(frozen=True, slots=True)
class Filter:
    status: Status | None = None
    tool: str | None = None
    agent: str | None = None
    since: int | None = None
    until: int | None = None
    thread: str | None = None
    depth: int | None = None
    ended: bool | None = None
    needs_person: bool = False

    def passes(self, run: Summary) -> bool:
        if self.status == Status.UNKNOWN:
            in_doubt = any(step.status is Status.UNKNOWN for step in run.steps)
            has_status = in_doubt or "settlement" in (run.needs or ())
        else:
            has_status = self.status in (None, run.status)
        has_tool = run.has_failed if self.status == Status.FAILED else run.has_called
        return (
            has_status
            and (bool(run.needs) or not self.needs_person)
            and self.ended in (None, run.ended_at is not None)
            and self.depth in (None, run.depth)
            and self.thread in (None, run.thread)
            and self.agent in (None, run.agent)
            and (self.tool is None or has_tool(self.tool))
            and (self.since is None or run.created_at >= self.since)
            and (self.until is None or run.created_at < self.until)
        )


async def latest(transport: Transport, tenant: str, wanted: Filter, limit: int) -> list[Summary]:
    found: list[Summary] = []
    cursor = None
    while len(found) < limit:
        more = await page(transport, tenant, wanted, limit - len(found), cursor)
        found += more.runs
        if (cursor := more.next) is None:
            break
    return found


async def nearest(
    transport: Transport, tenant: str, wanted: Filter, limit: int, text: str
) -> list[Summary]:
    count = limit if wanted == Filter() else limit * _OVERFETCH
    ids = await transport.similar(tenant, text, min(count, _MAX_MATCHES))
    runs = await _summaries(transport, tenant, ids)
    found = [run for run in runs if run is not None and wanted.passes(run)][:limit]
    return await _with_tools_errors(transport, tenant, found)


async def page(
    transport: Transport, tenant: str, wanted: Filter, limit: int, cursor: str | None
) -> Page:
    found = await _read_page(transport, tenant, wanted, limit, cursor)
    found.runs = await _with_tools_errors(transport, tenant, found.runs)
    return found


async def _with_tools_errors(
    transport: Transport, tenant: str, runs: list[Summary]
) -> list[Summary]:
    """All the runs that an open breaker turns away name the same run, so few are read."""
    others: dict[str, Outcome] = {}

    async def read(id: str) -> None:
        with suppress(ParlError, TimeoutError):  # It may have expired.
            async with asyncio.timeout(_OTHER_RUN_S):
                others[id] = masked(await transport.status(transport.replies.open(tenant, id)))

    def explained(run: Summary) -> Summary:
        if run.tool_error_in is not None:
            tool, id = run.tool_error_in
            if id in others and (error := last_error_in(others[id], tool)):
                run = run.model_copy()  # The transport may keep the summary.
                run.lead_with(tool, error)
        return run

    await asyncio.gather(*map(read, {run.tool_error_in[1] for run in runs if run.tool_error_in}))
    return [explained(run) for run in runs]


async def _read_page(
    transport: Transport, tenant: str, wanted: Filter, limit: int, cursor: str | None
) -> Page:
    found: list[Summary] = []
    after = None if cursor is None else _position(cursor)
    count = min(limit + 1, _BATCH) if wanted == Filter() else _BATCH
    turns = None if wanted.thread is None else await _order(transport, tenant, wanted.thread)
    may_wait = wanted.needs_person or wanted.status == Status.WAITING
    selection = Selection(tenant, wanted.until, may_wait)
    for _ in range(_MAX_READ // _BATCH):
        if turns is None:
            positions = await transport.recent(selection, after, count)
        else:
            positions = [one for one in reversed(turns) if after is None or one < after][:count]
        runs = await _summaries(transport, tenant, [id for _, id in positions])
        for position, run in zip(positions, runs, strict=True):
            if run is not None and wanted.since is not None and run.created_at < wanted.since:
                return Page(runs=found)
            if run is not None and wanted.passes(run):
                if len(found) == limit:
                    return Page(runs=found, next=after and _cursor(after))
                found.append(run)
            after = position
        if len(positions) < count:
            return Page(runs=found)
    return Page(runs=found, next=after and _cursor(after))


async def _summaries(transport: Transport, tenant: str, ids: list[str]) -> list[Summary | None]:
    runs = await transport.summaries(tenant, ids)
    for run in runs:  # A summary of format 1 has no `needs`.
        if run is not None and run.ended_at is not None and run.needs is None:
            run.needs = ["settlement"] * any(s.status is Status.UNKNOWN for s in run.steps) or None
    return runs


async def _order(transport: Transport, tenant: str, thread: str) -> list[Position]:
    transport.replies.check()
    await transport.threads.catch_up(tenant, checked_thread(thread))
    return await transport.threads.order(tenant, thread)


async def turns(
    transport: Transport,
    tenant: str,
    thread: str,
    limit: int | None,
    before: str | None,
    status: Callable[[str], Awaitable[Outcome | None]],
) -> list[Turn]:
    """A turn that the thread does not have whole yet is made from its run's `status`."""
    ids = [id for _, id in await _order(transport, tenant, thread)]
    if before is not None:
        ids = ids[: ids.index(before)] if before in ids else []
    found: list[Turn] = []
    while ids and (limit is None or len(found) < limit):
        count = _BATCH if limit is None else limit - len(found)
        ids, some = ids[:-count], ids[-count:]
        stored = await transport.threads.ended_turns(tenant, thread, some)
        for id, turn in reversed([*zip(some, stored, strict=True)]):
            if turn is None and (view := await status(id)) and view.thread == thread:
                turn = Turn.of(view, await transport.known_catalog())
            if turn is not None and not turn.forgotten:
                found.append(turn)
    return found[::-1]


async def tools(transport: Transport, tenant: str) -> list[ToolStatus]:
    from parl_infra.telemetry.stats import read_stats

    transport.replies.check()
    catalog = transport.catalog()
    # Agents and built-in steps have no executor, and so no figures.
    specs = {n: s for n, s in catalog.tools_of(tenant).items() if n in catalog.apps}
    stats = await read_stats(transport.registry.store, {catalog.apps[n] for n in specs})
    return [
        ToolStatus(
            name=name,
            description=spec.description,
            write=not spec.profile.idempotent,
            approval=bool(spec.profile.approval),
            **dict(stats.get(name, ())),
        )
        for name, spec in sorted(specs.items())
    ]


async def heatmap(transport: Transport, tenant: str, minutes: int, columns: int) -> Heatmap:
    if minutes < 1 or columns < 1:
        raise ConfigError("minutes and columns are 1 or more")
    span_ms, now = minutes * 60_000, now_ms()
    width_ms = latency.LONG_MS if span_ms // columns >= latency.LONG_MS else latency.SHORT_MS
    column_ms = ceil(span_ms / columns / width_ms) * width_ms
    until = (now // column_ms + 1) * column_ms  # So that columns keep their edges.
    since = until - ceil(span_ms / column_ms) * column_ms
    kept_since = now - transport.settings.retention_ms - width_ms
    counts = await transport.latencies(tenant, width_ms, max(since, kept_since), until)
    cells = latency.cells(counts, column_ms)
    return Heatmap(since=since, until=until, column_ms=column_ms, cells=cells)


def _cursor(position: Position) -> str:
    return f"{position[0]}.{position[1].encode().hex()}"


def _position(cursor: str) -> Position:
    if not re.fullmatch(CURSOR_PATTERN, cursor):
        raise ConfigError("the cursor is not one that a page of runs gave")
    number, _, id = cursor.partition(".")
    return int(number), bytes.fromhex(id).decode(errors="replace")
