"""New code for a run that is live: what lets it go on, and what makes it wait."""

import asyncio
import itertools

import pytest

import parl
from parl_schemas.records import Send
from tests.services.executor_python.agents.bench import Bench, charge, lookup, read


async def original():
    price = await read("price")
    await read("stock")
    await charge([price, parl.uuid()])
    await parl.receive("go", timeout=3600)
    await charge("shipping")
    return price, await read("stock")


async def with_more_reads():
    await lookup("audit")
    price, _ = await asyncio.gather(read("price"), read("tax"))
    async with asyncio.timeout(5):
        await read("stock")
    await charge([price, parl.uuid()])
    await read("receipt")
    await parl.receive("go", timeout=7200)
    await charge("shipping")
    return price, await read("stock")


async def with_fewer_reads():
    price = await read("price", fresh=False)
    await charge([price, parl.uuid()], card="")
    await parl.receive("go")
    await charge("shipping")
    return price, await read("stock")


async def with_reads_swapped():
    await read("stock")
    price = await read(name="price")
    await charge([price, parl.uuid()])
    await parl.receive("go", timeout=3600)
    await charge("shipping")
    return price, await read("stock")


async def with_another_amount():
    await charge([await read("price"), 2], card="4242-4242")
    await parl.receive("go")


async def with_no_payment():
    await parl.receive("go")
    await charge("shipping")


async def returning_early():
    return "sold out"


async def with_a_bug():
    await read("price")
    raise KeyError("oops")


async def with_a_parameter(country: str):
    await original()


@pytest.mark.parametrize("cold", [False, True])
@pytest.mark.parametrize(
    ("function", "added"),
    [
        (with_more_reads, ["lookup audit", "read tax", "read receipt"]),
        (with_fewer_reads, []),
        (with_reads_swapped, []),
    ],
)
def test_other_reads_let_the_run_go_on(function, added, cold):
    bench = Bench(original, cold=cold).go()
    before = bench.made
    bench.deploy(function).send()
    assert bench.outcome.answer == ["price1", "stock2"], bench.outcome.error
    assert bench.made == [*before, *added, "charge shipping", "read stock"]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (
            with_another_amount,
            'asks for charge(name=["price1", 2], card="***"), and not for step 3',
        ),
        (with_no_payment, 'asks for charge(name="shipping"), and not for step 3, charge(name=['),
        (returning_early, "it returns, and has not asked for step 3"),
        (with_a_bug, "with KeyError: 'oops' (test_changing_code.py:"),
        (with_a_parameter, "country: Field required"),
    ],
)
def test_code_that_does_not_fit_runs_nothing_until_code_that_fits_is_back(function, cause):
    bench = Bench(original).go()
    before, found = bench.made, bench.check(function)
    bench.deploy(function).send().after(60)
    assert (bench.outcome.status, bench.made) == ("WAITING", before)
    assert cause in bench.outcome.error
    assert found.fits is (None if function is with_no_payment else False)
    assert bench.deploy(original).after(30).outcome.answer == ["price1", "stock2"]


def test_code_that_fails_on_old_results_waits_though_no_write_is_at_stake():
    async def job():
        await read("price")
        await parl.receive("go")

    bench = Bench(job).go().deploy(with_a_bug).send()
    assert "it fails where the run went on" in bench.outcome.error and not bench.ended


@pytest.mark.parametrize("cold", [False, True])
def test_a_new_write_is_held_while_another_chain_catches_up(cold):
    def version(new):
        async def pay():
            if new:
                await read("audit")
            await charge(parl.now())

        async def ship():
            await parl.receive("go")
            await charge("shipping")

        async def job():
            await read("price")
            await asyncio.gather(pay(), ship())

        return job

    bench = Bench(version(False), cold=cold).go().deploy(version(True)).send()
    assert bench.outcome.status == "SUCCESS", bench.outcome.error
    assert bench.made[2:] == ["read audit", "charge shipping"]


@pytest.mark.parametrize(("tool", "fits"), [(read, True), (charge, False)])
def test_a_call_that_old_code_gave_up_on_is_made_again_only_if_it_is_a_read(tool, fits):
    async def impatient():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(tool("slow"), 1)
        await parl.receive("go")

    async def patient():
        await tool("slow")
        await parl.receive("go")

    bench = Bench(impatient, cold=True)
    bench.wait(1000)
    bench.go().deploy(patient).send()
    assert (bench.ended, len(bench.made)) == (fits, 1 + fits)
    assert fits or "which was given up" in bench.outcome.error


def test_a_check_sees_past_new_reads_unless_their_results_are_used():
    async def using_a_new_read():
        if await read("vip"):
            await original()

    async def differing_after_one():
        await read("audit")
        await with_another_amount()

    bench = Bench(original).go()
    before = list(bench.commands)
    assert bench.check(original) == parl.CodeCheck(True)
    more = bench.check(with_more_reads)
    assert more.fits and more.new_calls[0] == 'lookup(name="audit")'
    unsure = bench.check(using_a_new_read)
    assert unsure.fits is None and 'uses the result of read(name="vip")' in unsure.cause
    assert bench.check(differing_after_one).fits is False and bench.commands == before


both_ways = pytest.mark.parametrize("cold", [False, True])


@both_ways
def test_an_added_read_does_not_let_another_chain_make_a_logged_result_stale(cold):
    def version(new):
        async def buy():
            if new:
                await read("audit")
            price = await read("price")
            await parl.receive("go")
            return (await charge(price)).id

        async def job():
            return (await asyncio.gather(charge("notify"), buy()))[1]

        return job

    bench = Bench(version(False), cold=cold).go().deploy(version(True)).send()
    assert bench.outcome.answer == "price1"


@both_ways
def test_reads_added_inside_a_time_out_that_has_fired_come_before_it(cold):
    def version(new):
        async def job():
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(60):
                    for name in ("audit", "tax") if new else ():
                        await read(name)
                    first = await parl.receive("ok")
                    await charge("reserve")
                    await parl.receive("never")
            await parl.receive("go")
            return first, await parl.receive("ok")

        return job

    bench = Bench(version(False), cold=cold).send("ok", 1).after(60).send("ok", 2)
    assert bench.deploy(version(True)).send().outcome.answer == [1, 2]
    assert bench.made == ["charge reserve", "read audit", "read tax"]


@both_ways
def test_a_timer_that_has_been_set_keeps_its_length(cold):
    def version(seconds):
        async def job():
            for round in range(4):
                try:
                    return await parl.receive("go", timeout=seconds)
                except TimeoutError:
                    await charge(f"reminder {round}")
            return None

        return job

    bench = Bench(version(10), cold=cold).after(10).deploy(version(3600)).after(10)
    bench.evict()
    assert bench.after(3600).made == [f"charge reminder {round}" for round in range(3)]
    assert bench.deploy(version(5)).send(value="yes").outcome.answer == "yes"


@both_ways
def test_a_new_timer_does_not_take_one_that_the_code_asks_for_a_little_later(cold):
    async def old():
        a, b = (asyncio.create_task(read(name)) for name in "ab")
        await a
        await asyncio.gather(b, asyncio.sleep(20))
        await parl.receive("go")

    async def slow():
        await read("a")
        await asyncio.sleep(3600)
        await charge("late")

    async def quick():
        await read("b")
        await asyncio.sleep(20)
        await parl.receive("go")
        await charge("soon")

    async def new():
        await asyncio.gather(slow(), quick())

    bench = Bench(old, cold=cold).go().after(20).deploy(new).send()
    assert bench.made == ["read a", "read b", "charge soon"]
    assert bench.after(3600).outcome.status == "SUCCESS"


def test_a_sleep_with_jitter_is_the_same_timer_on_every_replay():
    lengths = itertools.count(5)

    async def job():
        for _ in range(3):
            await asyncio.sleep(next(lengths))

    bench = Bench(job, cold=True).after(30).after(30).after(30)
    assert (bench.outcome.status, len(bench.outcome.steps)) == ("SUCCESS", 3)


@both_ways
def test_a_receive_that_old_code_gave_up_on_is_asked_for_again(cold):
    async def other():
        await parl.receive("other")
        await parl.receive("other")

    async def impatient():
        with pytest.raises(TimeoutError):
            await parl.receive("manager", timeout=1)
        await other()

    async def patient():
        order = []

        async def noting(name, work):
            await work
            order.append(name)

        await asyncio.gather(noting("manager", parl.receive("manager")), noting("other", other()))
        await charge(order)
        await parl.receive("go")

    bench = Bench(impatient, cold=cold).after(1).deploy(patient)
    bench.send("other").send("manager").send("other").evict()
    assert bench.send().outcome.status == "SUCCESS", bench.outcome.error
    assert bench.made == ["charge ['manager', 'other']"]


def test_a_message_under_a_new_name_reaches_the_new_code():
    def version(name):
        async def job():
            return await parl.receive(name)

        return job

    bench = Bench(version("manager")).deploy(version("approver"))
    assert bench.send("approver", "yes").outcome.answer == "yes"


def test_a_keyed_call_is_not_made_again_under_another_key():
    app = parl.App("shop")

    @app.tool(idempotent=True)
    async def pay(name, idempotency_key: str = ""): ...

    def version(amount):
        async def job():
            await pay(amount)
            await parl.receive("go")

        return job

    bench = Bench(version(100), app=app).go().deploy(version(105)).send()
    assert (bench.outcome.status, bench.made) == ("WAITING", ["pay 100"])


@both_ways
def test_a_message_that_comes_while_an_added_read_holds_its_time_out_back_is_kept(cold):
    def version(new):
        async def job():
            if new:
                await read("added")
            return "side"

        async def wait():
            with pytest.raises(TimeoutError):
                await parl.receive("ok", timeout=60)
            return await parl.receive("ok")

        async def both():
            return (await asyncio.gather(job(), wait()))[1]

        return both

    bench = Bench(version(False), cold=cold).deploy(version(True))
    bench.wait(60_000)
    bench.take_turns().log(Send, name="ok", value="kept", message_id="1")
    assert bench.go().outcome.answer == "kept"


@both_ways
def test_a_read_that_now_starts_sooner_still_loses_to_its_time_out(cold):
    def version(new):
        async def limited():
            if not new:
                await read("dropped")
            try:
                async with asyncio.timeout(60):
                    return await read("slow")
            except TimeoutError:
                return "late"

        async def job():
            return (await asyncio.gather(asyncio.sleep(0.5), limited()))[1]

        return job

    bench = Bench(version(False), cold=cold)
    bench.wait(500)
    bench.take_turns().answer(bench.pending[0])
    bench.take_turns().deploy(version(True)).wait(60_000)
    assert bench.take_turns().go().outcome.answer == "late"


@both_ways
def test_a_timer_behind_an_added_read_is_not_taken_for_the_next_timer(cold):
    def version(new):
        async def job():
            if new:
                await read("added")
            try:
                async with asyncio.timeout(60):
                    found = await read("slow")
            except TimeoutError:
                found = "late"
            await asyncio.gather(asyncio.sleep(600), charge(found))
            return found

        return job

    bench = Bench(version(False), cold=cold).deploy(version(True))
    bench.wait(60_000)
    bench.take_turns().go().evict()
    assert bench.after(600).outcome.answer == "late"
