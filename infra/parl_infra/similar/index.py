"""The index, on any embedder and either back end.

Each tenant has two vector sets: its runs, and its successful plans by their questions alone. A
set's name includes the tenant and the embedder, so tenants and embedders never mix.
"""

import logging
from collections.abc import Awaitable, Callable, Collection

from pydantic import ValidationError

from parl_infra.ports import Match, VectorEntry, VectorSets
from parl_infra.similar.embedders import Embedder
from parl_infra.similar.errors import TextRejected
from parl_infra.similar.snapshots import MAX_CHARS, Example, Snapshot
from parl_infra.similar.vectors import Vector, unit
from parl_infra.tasks import now_ms
from parl_schemas.codec import encode
from parl_schemas.outcomes import Outcome
from parl_schemas.settings import Settings
from parl_schemas.values import escape_surrogates

log = logging.getLogger("parl")

_HISTORY_WEIGHT = 0.5
_MAX_MATCHES = 1000
_CANDIDATES = 50  # Plans to fetch, before those that call other tools are filtered out.
_MIN_COSINE = 0.4  # Unrelated texts have a cosine of 0 +- 0.09 in 128 dimensions, at best.

FindForgotten = Callable[[list[tuple[str, str]]], Awaitable[list[Outcome]]]


async def remove_run(vector_sets: VectorSets, bare: Outcome) -> None:
    """`bare` is what is left of a forgotten run."""
    await vector_sets.remove(bare.tenant, "runs", bare.request_id)
    if bare.example is not None:
        await vector_sets.remove(bare.tenant, "plans", bare.example)


class Index:
    def __init__(self, settings: Settings, embedder: Embedder, vector_sets: VectorSets) -> None:
        assert settings.embedder_space is not None
        self.space = settings.embedder_space
        self.vector_sets = vector_sets
        # Gives what is left of those runs, by tenant and request_id, that have been forgotten.
        self.find_forgotten: FindForgotten | None = None
        self._embedder = embedder
        self._retention_ms = settings.retention_ms
        self._interval_ms = settings.index_interval_ms

    def set_name(self, tenant: str, kind: str = "runs") -> str:
        return f"tenant:{tenant}:similar:{self.space}:{kind}"

    async def add(self, snapshots: list[Snapshot]) -> None:
        """A run may have been forgotten since its snapshot, or may be while this goes on."""
        now = now_ms()
        snapshots = [s for s in snapshots if (s.ended_at or now) + self._retention_ms > now]
        texts = {text: None for s in snapshots for text in (s.intent, s.history) if text}
        vectors, entries = await self._embed(list(texts)), []
        gone = await self._forgotten(snapshots)
        snapshots = [snapshot for snapshot in snapshots if snapshot[:3] not in gone]
        for snapshot in snapshots:
            intent, history = vectors.get(snapshot.intent), vectors.get(snapshot.history)
            vector = intent or history
            if intent and history:
                vector = unit(
                    [a + _HISTORY_WEIGHT * b for a, b in zip(intent, history, strict=True)]
                )
            # An unfinished run ranks below its own outcome, and above an expired run of its name.
            rank = snapshot.ended_at or snapshot.created_at - 1
            expiry = (snapshot.ended_at or now + self._interval_ms) + self._retention_ms
            if vector:
                set_name = self.set_name(snapshot.tenant)
                entries.append(VectorEntry(set_name, snapshot.request_id, vector, rank, expiry))
            if intent and (example := snapshot.example):
                set_name, note = self.set_name(snapshot.tenant, "plans"), encode(example).decode()
                entries.append(VectorEntry(set_name, example.name, intent, rank, expiry, note))
        if entries:
            await self.vector_sets.put(entries)
            if gone := await self._forgotten(snapshots):
                await self.vector_sets.forget(list(gone.values()))

    async def _forgotten(self, snapshots: list[Snapshot]) -> dict[tuple[str, str, int], Outcome]:
        if self.find_forgotten is None or not snapshots:
            return {}
        runs = {snapshot[:3] for snapshot in snapshots}  # A request_id may have been used again.
        found = await self.find_forgotten([run[:2] for run in runs])
        return {run: o for o in found if (run := (o.tenant, o.request_id, o.created_at)) in runs}

    async def _embed(self, texts: list[str]) -> dict[str, Vector]:
        """Leaves out a text that the embedder rejects, which would otherwise block the index."""
        try:
            vectors = await self._embedder.embed(texts)
        except TextRejected as error:
            if len(texts) == 1:
                log.warning("a text is left out of the index: %s", error)
                return {}
            half = len(texts) // 2
            return await self._embed(texts[:half]) | await self._embed(texts[half:])
        return {text: vector for text, vector in zip(texts, vectors, strict=True) if any(vector)}

    async def search(self, tenant: str, text: str, limit: int) -> list[str]:
        """Request ids, the nearest first."""
        return [match.name for match in await self._nearest(self.set_name(tenant), text, limit)]

    async def examples(
        self, tenant: str, question: str, tools: Collection[str], count: int
    ) -> list[Example]:
        """Plans that worked for similar questions, and that call no other tools than these."""
        found = []
        for match in await self._nearest(self.set_name(tenant, "plans"), question, _CANDIDATES):
            try:
                example = Example.model_validate_json(match.note)
            except ValidationError:  # A newer release wrote it.
                continue
            if match.cosine >= _MIN_COSINE and all(tool in tools for tool in example.tools):
                found.append(example)
        return found[:count]

    async def _nearest(self, set_name: str, text: str, count: int) -> list[Match]:
        text = escape_surrogates(text[:MAX_CHARS]).strip()
        if not text or count < 1:
            return []
        (vector,) = await self._embedder.embed([text])
        if not any(vector):
            return []
        return await self.vector_sets.nearest(set_name, vector, min(count, _MAX_MATCHES))
