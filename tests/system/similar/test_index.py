"""The index alone, on both back ends."""

import random
import sqlite3
from contextlib import closing

import pytest
from aiohttp import web

from parl_infra.similar.snapshots import Example, Snapshot
from parl_infra.similar.vectors import packed
from parl_infra.similar.words import WordEmbedder
from parl_infra.tasks import now_ms
from parl_schemas.errors import Unreachable
from parl_schemas.sections.similar import LOCAL_SPACE
from parl_schemas.values import digest
from scripts.similar_recall import QUESTIONS, fill, recall
from tests.harness.data import needs_data, rows


def run(id, intent, tenant="t", tools=None, age_ms=0):
    example = tools and Example(question=intent, plan=f"the plan of {id}", tools=tools)
    at = now_ms() - age_ms
    return Snapshot(tenant, id, at, at, intent, "SUCCESS", example)


@needs_data
async def test_nestful_questions_are_found_with_a_third_of_their_words_dropped(open_index):
    items = rows(QUESTIONS)
    async with open_index() as index:
        await fill(index, items)
        assert await recall(index, items[::3], 1 / 3, seed=0) > 0.95


@pytest.mark.parametrize("open_index", ["redis"], indirect=True)
async def test_a_crowd_of_equal_runs_hides_no_other(open_index, monkeypatch):
    texts = {f"r{n}": " ".join(f"w{n}x{word}" for word in range(8)) for n in range(100)}
    runs = [run(id, text) for id, text in texts.items()] + [
        run(f"p{n}", "ping") for n in range(1200)
    ]
    random.Random(0).shuffle(runs)

    async def found():
        return sum([await index.search("t", text, 1) == [id] for id, text in texts.items()])

    async with open_index() as index:
        await index.add(runs)
        assert await found() == 100
        monkeypatch.setattr("parl_infra.similar.on_redis._MAX_SCANNED", 0)
        monkeypatch.setattr("parl_infra.similar.on_redis._SEARCH_EF", 100)
        assert await found() >= 90


async def test_the_local_embedders_vectors_change_only_with_its_name():
    (vector,) = await WordEmbedder().embed(["Refunds of the order A-17, 北京"])
    assert len(packed(vector)) == 128 * 4
    assert (LOCAL_SPACE, digest([round(v * 1000) for v in vector])) == (
        "local1",
        "68e237ed308e1975713b",
    )


async def test_any_script_and_any_name_is_found(open_index):
    texts = {"a/b:c": "今天北京的天气怎么样", "' OR 1": "Вернуть деньги", "é *": "Refunded_Orders"}
    async with open_index() as index:
        await index.add([run(id, text) for id, text in texts.items()])
        for query, id in zip(["北京天气", "ДЕНЬГИ \ud800", "refund order"], texts, strict=True):
            assert await index.search("t", query, 1) == [id]
        assert len(await index.search("t", "x " * 1_000_000, 10**9)) == 3
        for query, limit in [("", 3), (" ?! ", 3), ("refund", 0)]:
            assert await index.search("t", query, limit) == []


async def test_tenants_and_embedders_never_mix(open_index, embedder):
    async with open_index() as local, open_index(**embedder.settings) as remote:
        await local.add([run("same", "rain", "a", ["w"]), run("b's", "rain", "b")])
        await remote.add([run("remote", "rain", "a")])
        assert await local.search("a", "rain", 9) == ["same"]
        assert await local.search("b", "rain", 9) == ["b's"]
        assert await local.search("c", "rain", 9) == []
        assert await local.examples("b", "rain", ["w"], 9) == []
        assert await remote.search("a", "rain", 9) == ["remote"]
    async with open_index(**embedder.settings | {"embedder": "another"}) as another:
        assert await another.search("a", "rain", 9) == []


async def test_a_late_snapshot_does_not_replace_the_end(open_index):
    ended = run("r", "weather in Oslo")
    live = ended._replace(ended_at=None, intent="refund")
    async with open_index() as index:
        await index.add([run("other", "refund of the weather station"), live])
        assert await index.search("t", "refund", 1) == ["r"]
        await index.add([ended, ended, live])
        assert await index.search("t", "refund", 9) == ["other", "r"]


async def test_entries_go_with_retention(open_index, store, tmp_path, monkeypatch):
    hour = 3_600_000
    async with open_index(retention_ms=3 * hour) as index:
        old = [run(f"old{n}", f"rain {n}", tools=["w"], age_ms=2 * hour) for n in range(40)]
        await index.add([run("new", "snow", tools=["w"]), *old, run("gone", "x", age_ms=4 * hour)])
        assert len(await index.search("t", "rain", 99)) == 41
        for module in ("on_redis", "on_sqlite"):
            monkeypatch.setattr(f"parl_infra.similar.{module}.now_ms", lambda: now_ms() + 2 * hour)
        assert await index.search("t", "rain", 1) == ["new"]
        assert await index.examples("t", "rain 1", ["w"], 9) == []
        await index.vector_sets.sweep()
        monkeypatch.undo()
        assert await index.search("t", "rain", 99) == ["new"]
        assert await index.examples("t", "rain 1", ["w"], 9) == []
    if keys := await store.client.keys(store.key("tenant:t:*")):
        assert [2 * hour < await store.client.pttl(key) <= 3 * hour for key in keys] == [True] * 4
    else:
        with closing(sqlite3.connect(tmp_path / "similar.sqlite")) as db:
            assert db.execute("SELECT count(*) FROM entries").fetchone() == (2,)


async def test_examples_are_near_and_use_only_the_given_tools(open_index):
    async with open_index() as index:
        await index.add(
            [
                run("older", "weather in Oslo today", tools=["weather"], age_ms=5000),
                run("newer", "weather in Oslo today", tools=["weather"]),
                run("other tools", "weather in Oslo now", tools=["weather", "radar"]),
                run("far", "refund my order", tools=["weather"]),
            ]
        )
        found = await index.examples("t", "weather in Oslo now", {"weather"}, 5)
    assert [example.plan for example in found] == ["the plan of newer"]


async def test_an_endpoint_finds_by_meaning_past_a_text_that_it_rejects(open_index, embedder):
    runs = [
        run("wet", "rain"),
        run("bad", "poison"),
        *(run(f"m{n}", f"refund {n}") for n in range(40)),
    ]
    async with open_index(**embedder.settings, embedder_api_key="key\n") as index:
        await index.add(runs)
        assert await index.search("t", "weather", 1) == ["wet"]
        assert len(await index.search("t", "money", 99)) == 42
    assert {(key, body["model"]) for key, body in embedder.requests} == {("Bearer key", "scripted")}


@pytest.mark.parametrize("open_index", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("status", "body", "error"),
    [
        (401, "hunter2 is wrong", "answered HTTP 401"),
        (200, "<html>", "did not answer with an embedding"),
        (200, '{"data": []}', "did not answer with an embedding"),
        (200, '{"data": [{"index": 0, "embedding": [NaN]}]}', "did not answer with an embedding"),
    ],
)
async def test_a_bad_reply_is_named(open_index, embedder, status, body, error):
    embedder.reply = lambda: web.Response(status=status, text=body)
    async with open_index(**embedder.settings, embedder_api_key="hunter2") as index:
        with pytest.raises(Unreachable, match=f"the embedder scripted at .* {error}") as raised:
            await index.search("t", "rain", 1)
    assert "hunter2" not in str(raised.value)
