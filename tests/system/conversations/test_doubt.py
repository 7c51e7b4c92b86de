"""Writes in doubt on both hosts: verifiers, and runs that wait to be settled."""

import threading

import pytest

import parl
from tests.harness.waiting import reaches, until
from tests.services.executor_http.support import DROP, Wire, reply


@pytest.mark.parametrize("lands", [True, False])
async def test_a_write_is_looked_up_and_made_once(host, app, lands):
    provider, attempts = {}, []

    @app.tool(idempotent=False, verify_after_ms=50, backoff_ms=1)
    async def charge(cents: int, context: parl.Context, note: str = "usual") -> str:
        attempts.append(context.attempt)
        if lands or context.attempt > 1:
            provider[context.idempotency_key] = f"R-{cents}-{note}"
        if context.attempt == 1:
            raise ConnectionResetError
        return provider[context.idempotency_key]

    @charge.verify
    def find(note, idempotency_key):
        assert note == "usual"
        if idempotency_key not in provider:
            raise parl.NotApplied
        return provider[idempotency_key]

    async with host.serve(app) as client:
        outcome = await client.run(plan="1. charge(5)")
        assert "charge.verify" not in str(await client.tool_definitions())
    assert (outcome.answer, len(provider)) == ("R-5-usual", 1)
    assert attempts == ([1] if lands else [1, 2])


@pytest.mark.parametrize("finding", [OSError("down"), parl.Refused("401"), None, False, [], {}, ""])
async def test_a_look_up_that_proves_nothing_leaves_it_in_doubt(app, finding):
    attempts = []

    @app.tool(idempotent=False, verify_after_ms=0, backoff_ms=1)
    async def charge() -> None:
        attempts.append(1)
        raise ConnectionResetError

    @charge.verify
    async def find():
        if isinstance(finding, Exception):
            raise finding
        return finding

    outcome = app.run(plan="1. charge()", data_dir=":memory:")
    assert (outcome.steps[1].status, attempts) == ("UNKNOWN", [1])


async def test_a_write_whose_key_is_only_a_reference_is_looked_up_before_any_retry(host, app):
    payments = []

    @app.tool(idempotent=False, backoff_ms=1)
    async def pay(idempotency_key: str):
        payments.append(idempotency_key)
        raise ConnectionResetError

    @pay.verify
    async def find(idempotency_key):
        return payments.count(idempotency_key)

    async with host.serve(app) as client:
        assert (await client.run(plan="1. pay()")).answer == len(payments) == 1


async def test_a_write_that_is_settled_as_not_made_is_tried_though_it_has_no_retries(app):
    @app.tool(idempotent=False, on_unknown="wait", retries=0)
    async def pay(context: parl.Context):
        return 1 / (context.attempt - 1)

    async with parl.connect(app, data_dir=":memory:") as client:
        run = await client.submit(plan="1. pay()")
        await reaches(run, 1, "WAITING")
        await run.settle(1, applied=False)
        assert (await run.result()).answer == 1


async def test_no_is_not_believed_while_the_writes_thread_runs(host, app):
    let_go, attempts = threading.Event(), []

    @app.tool(idempotent=False, timeout_ms=100, verify_after_ms=0)
    def charge():
        attempts.append(1)
        let_go.wait()

    @charge.verify
    async def find():
        raise parl.NotApplied

    async with host.serve(app) as client:
        outcome = await client.run(plan="1. charge()")
        let_go.set()
    assert "its thread was still running" in outcome.error and attempts == [1]


def test_a_verifier_is_checked_at_its_decorator(app):
    write = app.tool(idempotent=False, name="write")(lambda cents: None)
    read = app.tool(idempotent=True, name="read")(lambda cents: None)
    with pytest.raises(parl.ConfigError, match="no parameter cent; did you mean cents"):
        write.verify(lambda cent: None)
    with pytest.raises(parl.ConfigError, match="never in doubt"):
        read.verify(lambda cents: None)


@pytest.mark.parametrize("applied", [True, False])
async def test_a_run_waits_to_be_settled_and_goes_on(host, shop, applied):
    @shop.app.tool(idempotent=False, on_unknown="wait", backoff_ms=1)
    async def ship(context: parl.Context):
        if context.attempt == 1:
            raise OSError("the line dropped")
        return "again"

    async with host.serve(shop.app) as client, host.operate() as other:
        run = await client.submit(plan="1. ship()\n2. echo($1)")
        assert (await reaches(run, 1, "WAITING")).waits_for == "settlement"

        async def is_listed():
            return run.request_id in [one.request_id for one in await other.runs(status="UNKNOWN")]

        await until(is_listed)
        theirs = await other.get(run.request_id)
        with pytest.raises(parl.Conflict, match="does not wait to be settled"):
            await theirs.settle(2, applied=True)
        await theirs.settle(1, applied=applied, output="found", note="by phone")
        assert (await run.result()).answer == ("found" if applied else "again")


def provider(url, **verify):
    ref = {"type": "object", "properties": {"ref": {"type": "string"}}}
    charge = {"url": f"{url}/charges", "method": "POST", "parameters": ref, "idempotent": False}
    charge |= {"verify_after_ms": 0, "backoff_ms": 1, "approval": '$ref == "large"'}
    verify_with = {"tool": "find", **verify} if verify else "find"
    return {"charge": charge | {"verify_with": verify_with}, "find": {"url": f"{url}/c/{{ref}}"}}


@pytest.mark.parametrize(
    ("found", "verify", "answer"),
    [
        (reply(200, b'{"id": "old"}'), {}, {"id": "old"}),
        (reply(200, b'[{"id": "old"}]'), {}, {"id": "old"}),
        (reply(200, b'{"data": [{"id": "old"}]}'), {"result": "data"}, {"id": "old"}),
        (reply(404), {}, "new"),
        (reply(200, b"null"), {}, "new"),
        (reply(200, b'{"data": []}'), {"result": "data"}, "new"),
        (reply(200, b'{"object": "list", "data": []}'), {}, None),
        (reply(200, b'{"found": false}'), {}, None),
        (reply(200, b'{"ok": true, "refund": null}'), {}, None),
        (reply(200, b'{"error": "not found"}'), {}, None),
        (reply(200, b'"no such charge"'), {}, None),
        (reply(200, b'{"data": {}}'), {"result": "data"}, None),
        (reply(200, b'{"id": 1, "note": null}'), {"result": ""}, {"id": 1, "note": None}),
        (reply(200, b"[1, 2]"), {}, None),
        (reply(204, b""), {}, None),
        (reply(401), {}, None),
        (reply(429), {}, None),
    ],
)
async def test_an_http_write_names_the_read_that_finds_it(app, found, verify, answer):
    async with Wire() as wire:
        posts = iter([DROP, reply(200, b'"new"')])
        wire.answer = lambda seen: next(posts) if seen.method == "POST" else found
        tables = provider(wire.url, **verify)
        async with parl.connect(app, data_dir=":memory:", http=tables) as client:
            outcome = await client.run(plan='1. charge("r-1")')
    assert outcome.answer == answer and wire.seen[1].target == "/c/r-1"
    assert sum(seen.method == "POST" for seen in wire.seen) == 1 + (answer == "new")
    assert answer or outcome.steps[1].status == "UNKNOWN"


async def test_a_tables_condition_and_verifier_work_on_both_hosts(host, app):
    async with Wire() as wire:
        wire.answer = lambda seen: DROP if seen.method == "POST" else reply(200, b'{"id": 1}')
        async with host.serve(app, http=provider(wire.url)) as client:
            run = await client.submit(plan='1. charge("large")')
            await reaches(run, 1, "WAITING")
            await run.approve(1)
            assert (await run.result()).answer == {"id": 1}


@pytest.mark.parametrize(
    ("verify", "cause"),
    [
        ({"tool": "fnd"}, "did you mean find"),
        ({"tool": "charge"}, "must be a read"),
        ({"args": {"ref": "args.reff"}}, "did you mean args.ref"),
        ({"args": {"id": "idempotency_key"}}, "find has no parameter id"),
    ],
)
async def test_a_wrong_verify_with_is_refused(app, verify, cause):
    with pytest.raises(parl.ConfigError, match=cause):
        async with parl.connect(
            app, data_dir=":memory:", http=provider("http://127.0.0.1:1", **verify)
        ):
            pass
