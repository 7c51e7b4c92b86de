"""Secret arguments in logs, events and commands. The model is scripted."""

import asyncio
import json
import logging
from urllib.parse import quote

import pytest
from pydantic import SecretStr

import parl
from parl_schemas.masking import Scrubber, masked
from parl_schemas.values import printable
from tests.cli.shell import Shell
from tests.guest.rust import rust_probe
from tests.harness.waiting import reaches, until
from tests.services.gateway.support import Gateway
from tests.system.wasm_agents.intents import call, do, script

CARD = "4242 'gold'/77"
log = logging.getLogger("shop")


def shows(*things):
    return "gold" in repr(things)


async def test_no_log_event_or_list_shows_a_secret(host, app, model, caplog):
    caplog.set_level(logging.INFO)
    got = []

    @app.tool(idempotent=False, approval=True, secret=["card"], undo="refund")
    def charge(card: str, note: str):
        got.append(card)
        log.info("charging %s", card)
        log.info("a wrong format: %d", card)
        return card

    @app.tool(idempotent=False)
    async def refund(args: dict, output: str):
        raise OSError(f"can't refund {args}")

    @app.tool(idempotent=True, retries=1, backoff_ms=1)
    async def login(password: SecretStr):
        raise OSError(f"GET /login?password={quote(password.get_secret_value())} failed")

    @app.tool(idempotent=True, secret=["card"])
    async def check(card: str):
        return True

    secret = json.dumps(CARD)
    async with host.serve(app, **model.settings) as client:
        run = await client.submit(
            plan=f"1. charge({secret}, {secret})\n2. login($1)", tenant=app.name
        )
        waiting = await reaches(run, 1, "WAITING")
        assert waiting.args == {"card": "***", "note": "***"}
        await run.approve(1, args_hash=waiting.args_hash)
        outcome, events = await run.result(), [event async for event in run.events()]
        assert got == [CARD] and outcome.steps[1].args["card"] == CARD
        assert "password=*** failed" in outcome.error and "can't refund" in outcome.error
        listed = await until(lambda: client.runs(tenant=app.name, status="FAILED"))
        assert not shows(events, masked(outcome).model_dump(), listed, (await run.replay()).story)
        assert "charging ***" in caplog.text and "Traceback" in caplog.text
        assert not shows(caplog.text)

        model.scripts += [f"1. check({secret})\n2. join()", f"Your card {CARD} is good."]
        run = await client.submit(f"Is {CARD} good?")
        texts = [event.text async for event in run.events() if event.kind == "text"]
        assert "".join(texts) == "Your card *** is good." and CARD in (await run.result()).answer
        assert not shows(masked(await run.result()).model_dump(), (await run.replay()).story)


async def test_what_an_agent_prints_is_masked(app):
    @app.tool(idempotent=True, secret=["card"])
    async def check(card: str): ...

    async with parl.connect(app, data_dir=":memory:") as client:
        await client.deploy("probe", rust_probe(), version="1")
        intent = script(call("check", card=CARD), do("log", text=f"checked {CARD}"))
        run = await client.submit(agent="probe", intent=intent)
        assert [e.text async for e in run.events() if e.kind == "log"] == ["checked ***\n"]


TOOLS = """
import logging, parl
app = parl.App("shop")

@app.tool(idempotent=True, retries=0, secret=["card"])
def check(card: str):
    logging.getLogger("shop").warning("checking %s\\nnow", card)
    raise OSError(card)
"""


def test_json_lines_have_the_run_and_commands_show_no_secret(tmp_path):
    (tmp_path / "secretive.py").write_text(TOOLS)
    with Shell(tmp_path, app="secretive:app") as shell:
        gateway = Gateway(shell, shell.parl("run", "--port=0", "--debug", log_format="json"))
        body, key = {"plan": f"1. check({json.dumps(CARD)})"}, {"Idempotency-Key": "k"}
        gateway.post(body, key, "/runs?wait=true").outcome()
        commands = [shell.parl(*words, "k") for words in (["show", "--json"], ["replay"])]
        gateway.command.process.terminate()
        own, raised, ended = map(json.loads, gateway.command.ends().err.splitlines())
        printed = [command.ends().out for command in commands]
    assert (own["message"], own["tool"], own["step"]) == ("checking ***\nnow", "check", 1)
    assert raised["exception"].endswith("OSError: ***") and ended["status"] == "FAILED"
    assert own["request_id"] == raised["request_id"] == ended["request_id"] == "k"
    assert all("***" in text for text in printed) and not shows(printed, gateway.command.out)


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("abcdef and abcd, not abc", "*** and ***, not abc"),
        ({"abcd": [123456, 1234567, True, None]}, {"***": ["***", 1234567, True, None]}),
        (printable("it was abcdef", 12), "it was ***..."),
        ("a%20b%2Fc a+b%2Fc", "*** ***"),
    ],
)
@pytest.mark.parametrize("others", [0, 100])
def test_a_secret_is_found_however_it_is_spelt(value, shown, others):
    secrets = ["abc", "abcd", "abcdef", "123456", "a b/c", *(f"{n}-other" for n in range(others))]
    assert Scrubber(secrets).value(value) == shown


async def test_an_event_from_before_a_value_was_secret_does_not_show_it(host, app):
    app.add(lambda: CARD, name="vault", idempotent=True)
    app.add(lambda text: text, name="note", idempotent=True, approval=True)
    app.add(lambda card: True, name="check", idempotent=True, secret=["card"])

    @app.tool(idempotent=True, retries=0)
    async def find(text: str):
        raise LookupError(text)

    more = asyncio.Event()

    async def streamed():
        yield f"1. find({json.dumps(CARD)})\n"
        await more.wait()
        yield f"2. check({json.dumps(CARD)})"

    async with host.serve(app) as client:
        run = await client.submit(plan="1. vault()\n2. note($1)\n3. check($1) after $2")
        assert (await reaches(run, 2, "WAITING")).args == {"text": "***"}
        assert not shows(masked(await run.status()).model_dump())
        await run.cancel()

        run = await client.submit(plan=streamed())
        assert not shows(await reaches(run, 1, "FAILED"))
        more.set()
        outcome = await run.result()
        assert not shows(masked(outcome).model_dump(), (await run.replay()).story)


async def test_a_parent_masks_what_its_child_takes_as_a_secret(app):
    go = asyncio.Event()

    @app.tool(idempotent=True, secret=["card"])
    async def check(card: str):
        await go.wait()
        return card

    intent = script(do("log", text=f"got {CARD}"), call("wait"), call("check", card=CARD))
    app.add(lambda: None, name="wait", idempotent=True)
    async with parl.connect(app, data_dir=":memory:") as client:
        await client.deploy("probe", rust_probe(), version="1")
        run = await client.submit(
            plan=f'1. probe(do="script", steps={json.dumps(intent["steps"])})'
        )
        await reaches(run, 1, "RUNNING")
        view = await run.status()
        assert not shows(masked(view).model_dump())
        child = await until(lambda: client.runs(agent="probe"))
        child = await client.get(child[0].request_id)
        seen = []
        async for event in child.events():
            seen.append(event)
            if event.tool == "check":
                go.set()
        assert [event.text for event in seen if event.kind == "log"] == ["got ***\n"]
        outcome = await run.result()
    assert shows(outcome.answer) and not shows(masked(outcome).model_dump(), seen)
