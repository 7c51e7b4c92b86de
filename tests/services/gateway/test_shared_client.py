"""All of a gateway's callers share one client, and so the replies about a run."""

import asyncio

import pytest

from parl_schemas.records import Response, Watch
from tests.harness.hosts import KafkaHost
from tests.harness.waiting import reaches


@pytest.mark.parametrize(("act", "status"), [("respond", "SUCCESS"), ("deny", "FAILED")])
async def test_a_status_that_was_asked_for_before_an_action_is_not_taken_for_one_after_it(
    shared_fleet, monkeypatch, act, status
):
    def append(record):
        """Another caller's status arrives just as the next one is asked for."""
        if sent and (type(sent[-1]), type(record)) == (Response, Watch):
            asyncio.get_running_loop().call_soon(client.transport.replies.deliver, before)
        sent.append(record)
        real(record)

    async with KafkaHost(shared_fleet).operate() as client:
        run = await client.submit(plan='1. ask_user("Which?")\n2. ask_user("Sure?")')
        await reaches(run, 2, "WAITING")
        before, sent, real = await run.status(), [], client.transport.append
        monkeypatch.setattr(client.transport, "append", append)
        await getattr(run, act)(1, "this")
        assert (await run.status()).steps[1].status == status
        await run.cancel()
