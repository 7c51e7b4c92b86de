"""Approving, attaching, looking up, settling and replaying, also from another client."""

import asyncio
from secrets import token_hex

import pytest

import parl
from tests.harness.waiting import reaches, statuses, until


@pytest.fixture
def done(app):
    done = []

    @app.tool(idempotent=False, approval=True)
    async def pay(cents: int):
        done.append(cents)
        return cents

    @app.tool(idempotent=False)
    async def email(to: str):
        done.append(to)
        if to == "doubt":
            raise ConnectionError("reset")
        return f"sent to {to}"

    @app.tool(idempotent=True)
    async def read(value):
        done.append(f"read {value}")
        return value

    return done


async def test_three_gated_calls_each_get_only_their_own_decision(host, app, done):
    async with host.serve(app) as client, host.operate() as operator:
        run = await client.submit(plan="1. pay(1)\n2. pay(2)\n3. pay(3)")
        assert (await reaches(run, 3, "WAITING")).args == {"cents": 3}
        other = await operator.get(run.request_id)
        await other.approve(3)
        await other.deny(1, "too soon")
        await reaches(other, 3, "SUCCESS")
        await reaches(other, 1, "FAILED")
        view = await other.status()
        assert (view.status, view.steps[1].error) == ("WAITING", "denied: too soon")
        assert (statuses(view), done) == ({1: "FAILED", 2: "WAITING", 3: "SUCCESS"}, [3])
        for step in (1, 3, 9):
            with pytest.raises(parl.Conflict, match=f"step {step} .* is not waiting"):
                await other.approve(step)
        with pytest.raises(parl.Conflict, match="other arguments"):
            await other.approve(2, args_hash=view.steps[3].args_hash)
        await other.cancel()
        assert (await other.result()) == (await run.result())
        assert (statuses(await run.result())[2], done) == ("CANCELLED", [3])


async def test_a_wait_for_approval_expires_on_its_own(host, app, done):
    async with host.serve(app, approval_timeout_ms=200) as client:
        outcome = await client.run(plan="1. pay(1)\n2. read(optional($1, 'unpaid'))")
    assert (outcome.status, outcome.answer) == ("SUCCESS", "unpaid")
    assert outcome.steps[1].error == "nobody approved it within 200 ms (approval_timeout_ms)"


async def test_submitting_a_request_id_again_attaches(host, app, done):
    request = {"plan": "1. email('ann')\n2. pay(5)", "request_id": f"order/{token_hex(4)} é"}
    async with host.serve(app) as client:
        runs = await asyncio.gather(*(client.submit(**request) for _ in range(3)))
        await reaches(runs[0], 2, "WAITING")
        with pytest.raises(parl.Conflict, match="taken by a different request"):
            await client.run(**request | {"plan": "1. email('bob')"})
        await runs[1].approve(2)
        outcomes = [await run.result() for run in runs]
    async with host.serve(app) as client:
        outcomes.append(await client.run(**request))
        with pytest.raises(parl.Conflict):
            await client.run(**request | {"plan": "1. email('bob')"})
        elsewhere = await client.run(**request | {"plan": "1. read(1)", "tenant": "other"})
    assert outcomes == [outcomes[0]] * 4
    assert (sorted(done[:2], key=str), done[2:], elsewhere.answer) == ([5, "ann"], ["read 1"], 1)


async def test_a_reader_who_reconnects_sees_every_event_that_it_saw(host, app, done):
    async def read_until_waiting(run):
        seen = []
        async for event in run.events():
            seen.append(event)
            if event.status == "WAITING":
                return seen
        raise AssertionError(seen)

    async with host.serve(app) as client:
        run = await client.submit(plan="1. read(4)\n2. pay($1)")
        before = await read_until_waiting(run)
        async with host.operate() as other:
            assert await read_until_waiting(await other.get(run.request_id)) == before
        await run.approve(2)
        whole = [event async for event in run.events()]
    async with host.operate() as other:
        assert [event async for event in (await other.get(run.request_id)).events()] == whole
    assert whole[: len(before)] == before


async def test_runs_are_listed_and_an_unknown_one_is_named(host, app, done):
    tenant = token_hex(4)
    async with host.serve(app) as client, host.operate() as operator:
        await client.run(plan="1. read(1)", request_id="ok", tenant=tenant)
        await client.run(plan="1. email('doubt')", request_id="doubt", tenant=tenant)
        await client.submit(plan="1. pay(1)", request_id="parked", tenant=tenant)

        async def listed(**filters):
            return {r.request_id: r.status for r in await operator.runs(tenant=tenant, **filters)}

        async def all_there():
            return await listed() == {"ok": "SUCCESS", "doubt": "FAILED", "parked": "WAITING"}

        await until(all_there)
        assert list(await listed(status="UNKNOWN")) == ["doubt"]
        assert len(await listed(limit=2)) == 2
        with pytest.raises(parl.UnknownRun, match="there is no run ok"):
            await operator.get("ok", tenant="somebody-else")


async def test_a_replay_calls_no_tool_and_gives_the_same_outcome(host, app, done):
    async with host.serve(app) as client:
        outcome = await client.run(plan="1. read(1)\n2. if $1 > 1: read(2)\n3. email('ann')")
        calls = list(done)
        replay = await (await client.get(outcome.request_id)).replay()
    assert (replay.status(), done) == (outcome, calls)
    effects = [effect for moment in replay.story for effect in moment.effects]
    assert "step 2 (read) SKIPPED: its condition was false" in effects


async def test_a_settled_step_lets_the_rest_run_and_no_write_is_repeated(host, app, done):
    plan = """
        1. read('a')
        2. read('b') after $1
        3. email('ann') after $2
        4. email('doubt') after $3
        5. read($4)
    """
    async with host.serve(app) as client:
        run = await client.submit(plan=plan)
        assert (await run.result()).steps[4].status == "UNKNOWN"
        with pytest.raises(parl.Conflict, match=r"step 4 .* `parl settle` it first"):
            await client.rerun(run, from_step=2)
        with pytest.raises(parl.Conflict, match="nothing UNKNOWN"):
            await run.settle(3, applied=False)
        async with host.operate() as operator:
            theirs = await operator.get(run.request_id)
            settled = await theirs.settle(4, applied=True, output="found", note="in the outbox")
        assert (settled.status, settled.steps[4].settled) == ("FAILED", "in the outbox")
        done.clear()
        again = await (await client.rerun(run, from_step=2)).result()
        from_the_end = await client.rerun(await client.get(again.request_id), from_step=6)
        assert (await from_the_end.result()).answer == "found"
    assert (again.status, again.answer) == ("SUCCESS", "found")
    assert done == ["read b", "read found"]
