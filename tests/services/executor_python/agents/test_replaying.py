"""Unchanged code sees on a replay just what it saw before."""

import asyncio
import gc
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field

import parl
from tests.services.executor_python.agents.bench import Bench, Receipt, charge, lookup, read


async def interleaved():
    """What each chain does depends on how far the others have got."""
    order = []

    async def chain(name):
        for _ in range(3):
            order.append(await read(name))
            order.append((await charge([len(order), parl.uuid(), parl.now(), parl.random()])).id)

    async with asyncio.TaskGroup() as group:
        for name in "aab":
            group.create_task(chain(name))
    return order


async def racing():
    order, pending = [], {asyncio.create_task(read(name)) for name in "abcdef"}
    while len(pending) > 2:
        done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
        order += [task.result() for task in done]
        await charge(order)
    for task in pending:
        order.append(task.cancel() or task.result())
    await charge(order)
    return order


async def as_completed():
    tasks = [asyncio.ensure_future(lookup(name)) for name in "abcd"]
    return [(await charge(await each)).id for each in asyncio.as_completed(tasks)]


async def cancelling_at_once():
    task = asyncio.create_task(charge("same"))
    await asyncio.sleep(0)
    task.cancel()
    return [(await charge("same")).id, await read("a"), await read("a")]


async def a_failure_in_a_group():
    seen = []

    async def tidy(name):
        try:
            await parl.receive(name)
        finally:
            seen.append(name)

    try:
        async with asyncio.TaskGroup() as group:
            for work in (*map(tidy, "abcdefgh"), read("bad")):
                group.create_task(work)
    except* parl.CallError as errors:
        seen.append(str(errors.exceptions[0]))
    return (await charge(seen)).id


@pytest.mark.parametrize(
    "function", [interleaved, racing, as_completed, cancelling_at_once, a_failure_in_a_group]
)
def test_a_replay_before_every_turn_changes_nothing(function):
    answers = set()
    for seed in range(6):
        warm, cold = (Bench(function, cold=cold).go(seed) for cold in (False, True))
        assert warm.outcome.status == "SUCCESS", warm.outcome.error
        assert (cold.outcome.answer, cold.made) == (warm.outcome.answer, warm.made)
        answers.add(str(warm.outcome.answer))
    assert len(answers) > 1 or function in (cancelling_at_once, a_failure_in_a_group)


@pytest.mark.parametrize("cold", [False, True])
def test_timers_and_time_outs(cold):
    async def job():
        began, seen = parl.now(), []
        await asyncio.sleep(60)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(30):
                await parl.receive("never")
        with pytest.raises(TimeoutError):
            await parl.receive("never", timeout=0)
        seen.append(await asyncio.wait_for(read("a"), 5))
        seen.append(await parl.receive("early", timeout=0))
        return seen, (parl.now() - began).total_seconds()

    bench = Bench(job, cold=cold).send("early", 7).after(60).after(30).after(0.001)
    assert bench.outcome.answer == [["a1", 7], 91.001]


def test_a_result_is_the_tools_type_and_the_agent_may_change_it():
    async def job():
        receipt, value = await charge("a"), await parl.receive("go")
        value.append(isinstance(receipt, Receipt))
        typed = await parl.call_tool(charge, {"name": "b"})
        return value, typed.id, await parl.call_tool("charge", {"name": "c"})

    assert Bench(job, cold=True).go().send(value=[]).outcome.answer == [[True], "b", {"id": "c"}]


def test_ids_and_numbers_differ_within_a_run():
    async def job():
        return [parl.uuid() for _ in range(50)], [parl.random() for _ in range(50)]

    ids, numbers = Bench(job).outcome.answer
    assert len(set(ids)) == len(set(numbers)) == 50 and all(id[14] == "4" for id in ids)
    assert 0 <= min(numbers) < 0.2 and 0.8 < max(numbers) < 1


def test_an_evicted_agent_is_unwound_and_makes_no_call():
    unwound = []

    async def lines():
        try:
            yield
        finally:
            unwound.append("generator")
            await charge("generator")

    async def stubborn():
        for _ in range(25):
            try:
                await read("again")
            except BaseException:
                unwound.append("stubborn")

    async def job():
        try:
            async for _ in lines():
                await asyncio.gather(stubborn(), parl.receive("go"))
        finally:
            unwound.append("job")
            lookup("a")
            await charge("job")

    bench = Bench(job)
    bench.evict()
    assert bench.made == ["read again"] and {"stubborn", "job", "generator"} == set(unwound)
    before = list(unwound)
    del bench
    gc.collect()
    assert unwound == before


def test_as_completed_starts_its_coroutines_in_the_order_given():
    async def job():
        async def one(name):
            await charge([name, parl.uuid()])

        works = {name: one(name) for name in reversed(range(20))}
        for ended in asyncio.as_completed([works[name] for name in range(20)]):
            await ended

    bench = Bench(job, cold=True).go(seed=1)
    assert bench.outcome.status == "SUCCESS", bench.outcome.error
    assert [step.args["name"][0] for step in bench.outcome.steps.values()] == list(range(20))


class Basket(BaseModel):
    owner: Annotated[str, AfterValidator(lambda name: f"{name}!")]
    id: UUID = Field(default_factory=uuid4)


def test_a_default_factory_of_the_intent_is_called_for_the_run_and_not_for_each_replay():
    async def job(baskets: list[Basket]):
        await charge(baskets[0].id)
        await parl.receive("go")
        return baskets[0].owner

    bench = Bench(job, {"baskets": [{"owner": "Ida"}]}, cold=True).go().send()
    assert bench.outcome.answer == "Ida!", bench.outcome.error


def test_early_messages_win_a_race_in_the_order_sent():
    async def job():
        await parl.receive("go")
        waits = [asyncio.create_task(parl.receive(name)) for name in ("approve", "cancel")]
        (first,), _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        return first.result()

    assert Bench(job).send("cancel", "no").send("approve", "yes").send().outcome.answer == "no"


def test_a_generator_that_is_left_by_a_return_finishes_first():
    async def rooms():
        try:
            yield "loft"
        finally:
            await charge("closing")

    async def job():
        async for room in rooms():
            return room
        return None

    bench = Bench(job, cold=True).go()
    assert (bench.outcome.answer, bench.made) == ("loft", ["charge closing"])
