"""A call runs under the profile of the code that runs it, where that is the more careful."""

import asyncio

import pytest

import parl
from parl_infra.kafka.catalog import CatalogTopic
from tests.harness.hosts import KafkaHost, embedded_only
from tests.harness.waiting import reaches, statuses, until

PLAN = "1. gate()\n2. {} after $1"


@pytest.fixture
def version(app):
    """Makes the app anew, with this profile for `notify`."""

    def version(**profile):
        made = parl.App(app.name)
        made.add(lambda: None, name="gate", idempotent=True, approval=True)
        made.add(lambda: 1 / 0, name="fail", idempotent=True, retries=0)

        @made.tool(backoff_ms=1, **profile)
        async def notify(to: str):
            version.sent.append(to)
            if to == "nobody":
                raise ConnectionError("reset")
            return "sent"

        if "undo" in profile:
            made.add(lambda args, output: version.sent.clear(), name="recall", idempotent=False)
        return made

    version.sent = []
    return version


async def park(host, app, plan):
    async with host.serve(app) as client:
        run = await client.submit(plan=plan)
        await reaches(run, 1, "WAITING")
    return run.request_id


async def go_on(client, request_id):
    run = await client.get(request_id)
    await run.approve(1)
    return run


async def test_a_read_that_has_become_a_write_waits_for_approval_and_runs_once(host, version):
    id = await park(host, version(idempotent=True), PLAN.format('notify("nobody")'))
    async with host.serve(version(idempotent=False, approval=True)) as client:
        run = await go_on(client, id)
        await reaches(run, 2, "WAITING")
        assert not version.sent
    async with host.serve(version(idempotent=False, approval=True)) as client:
        run = await client.get(id)
        await run.approve(2)
        step = (await run.result()).steps[2]
        assert (await run.replay()).status().steps[2].status == "UNKNOWN"
    assert (step.status, step.attempts, version.sent) == ("UNKNOWN", 1, ["nobody"])


@embedded_only
async def test_a_new_undo_and_a_new_secret_apply(host, version):
    plan = PLAN.format('notify("ida@example.com")') + "\n3. fail() after $2"
    id = await park(host, version(idempotent=False), plan)
    async with host.serve(version(idempotent=False, undo="recall", secret=["to"])) as client:
        outcome = await (await go_on(client, id)).result()
    assert (outcome.steps[2].status, outcome.steps[2].secret, version.sent) == (
        "UNDONE",
        ["to"],
        [],
    )


async def test_a_less_careful_version_lifts_nothing(host, version):
    id = await park(host, version(idempotent=False, approval=True), PLAN.format('notify("a")'))
    async with host.serve(version(idempotent=True)) as client:
        run = await go_on(client, id)
        await reaches(run, 2, "WAITING")
        await run.cancel()
        assert statuses(await run.result())[2] == "CANCELLED" and not version.sent


@embedded_only
async def test_a_read_that_has_become_a_write_waits_for_the_end_of_its_plan(host, version):
    async def plan(text, end):
        yield text
        await end.wait()

    async with host.serve(version(idempotent=True)) as client:
        id = (
            await client.submit(plan=plan("1. fail()\n", asyncio.Event()), request_id=None)
        ).request_id
        await reaches(await client.get(id), 1, "FAILED")
    async with host.serve(version(idempotent=False)) as client:
        end = asyncio.Event()
        run = await client.submit(plan=plan('1. notify("a")\n', end), request_id=id)

        async def held():
            return "sent back" in str((await run.replay()).story)

        await until(held)
        assert (statuses(await run.status()), version.sent) == ({1: "NOT_STARTED"}, [])
        end.set()
        assert (await run.result()).answer == "sent"


def fall_behind_the_catalog():
    CatalogTopic.follow = lambda self: asyncio.Event().wait()


async def test_a_named_run_has_the_tools_that_its_client_knows_of(fleet, app):
    app.add(lambda: 1, name="new", idempotent=True)
    fleet.settings |= {"partitions": 1, "session_timeout_ms": 6000}
    await fleet.serve("orchestrator", prepare=fall_behind_the_catalog)
    async with KafkaHost(fleet).serve(app) as client:
        outcome = await client.run(plan="1. new()", request_id="named")
    assert outcome.answer == 1, outcome.error
