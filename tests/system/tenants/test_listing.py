"""Pages of a tenant's runs."""

import asyncio

import pytest

import parl
from parl import listing
from tests.harness.waiting import until


async def test_pages_and_filters(host, app, monkeypatch):
    @app.tool(idempotent=True)
    async def fine():
        return 1

    @app.tool(idempotent=True)
    async def broken():
        raise parl.PermanentError("no")

    async def add(count, tool="fine"):
        """At once, so that many start in one millisecond."""
        runs = (client.run(plan=f"1. {tool}()", tenant=app.name) for _ in range(count))
        made.extend(await asyncio.gather(*runs))

        async def listed():
            return sum(bool(run.ended_at) for run in await find(limit=99)) == len(made)

        await until(listed)

    def find(**filters):
        return client.runs(tenant=app.name, **filters)

    def ids(runs):
        return sorted(run.request_id for run in runs)

    made = []
    async with host.serve(app) as client:
        await add(2, "broken")
        await add(20)
        whole, paged, cursor = await find(limit=99), [], None
        starts = [run.created_at for run in whole]
        assert starts == sorted(starts, reverse=True)
        for _ in range(8):
            page = await client.page(tenant=app.name, limit=3, cursor=cursor)
            paged, cursor = paged + page.runs, page.next
            await add(1)  # A new run shifts no page.
        assert (paged, cursor) == (whole, None)

        edge = made[-1].created_at
        assert ids(await find(since=edge)) == ids(r for r in made if r.created_at >= edge)
        assert ids(await find(until=edge, limit=99)) == ids(r for r in made if r.created_at < edge)
        assert await find(agent="nobody") == []
        assert await client.runs(tenant=app.name[:-1]) == []

        monkeypatch.setattr(listing, "_BATCH", 4)
        monkeypatch.setattr(listing, "_MAX_READ", 8)
        short = await client.page(tenant=app.name, status="FAILED")
        assert short.runs == [] and short.next is not None
        assert ids(await find(status="FAILED")) == ids(await find(tool="broken")) == ids(made[:2])
        for cursor in ("", "x", "é", "MTIz"):
            with pytest.raises(parl.ConfigError, match="cursor"):
                await client.page(cursor=cursor)
