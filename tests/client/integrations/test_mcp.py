"""`parl mcp`, through the official client."""

import asyncio
import json
import re
from contextlib import asynccontextmanager

import aiohttp
import pytest
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client

import parl
from parl_cli.gateway_process import gateway_context
from parl_cli.mcp_server.run_plan import Arguments, Progress, RunPlan, User
from parl_gateway.tokens import Caller
from tests.cli.shell import Shell
from tests.harness.fleet import PARL, environment
from tests.harness.waiting import until

APP = "tests.client.integrations.till:app"
BUY = '1. price("tea")\n2. charge($1.cents, "4242-4242")\n3. finish([$1.cents, $2])'


@asynccontextmanager
async def on_stdio(folder, settings, **options):
    arguments = [*PARL[1:], "mcp", "--folder", str(folder), "--app", APP]
    server = StdioServerParameters(command=PARL[0], args=arguments, env=environment(settings))
    async with Client(server, **options) as client:
        yield client


def start_http(shell, **settings):
    server = shell.parl("mcp", "--port", 0, "--app", APP, **settings).prints("ready")
    return re.search(r"http://\S+/mcp", server.out)[0]


@asynccontextmanager
async def on_http(folder, settings, mode="auto"):
    with Shell(folder, **settings) as shell:
        async with Client(start_http(shell), mode=mode) as client:
            yield client


async def call(client, **arguments):
    result = await client.call_tool("run_plan", arguments)
    return result.structured_content or result.content[0].text


async def listing(client, **arguments):
    return (await client.call_tool("list_tools", arguments)).content[0].text


@pytest.mark.parametrize("way", ["stdio", "http", "http, with a handshake", "stdio, on Kafka"])
async def test_a_plan_runs_with_progress_waits_for_a_person_and_is_fetched(way, tmp_path, request):
    settings = {"data_dir": tmp_path / "data"}
    if "Kafka" in way:
        fleet = request.getfixturevalue("fleet")
        await fleet.serve("orchestrator", "executor-python", app=APP)
        settings = fleet.settings
    mode = {"mode": "legacy"} if "handshake" in way else {}
    told = []

    async def progress(count, total, message):
        told.append((count, message))

    async with (on_http if "http" in way else on_stdio)(tmp_path, settings, **mode) as client:
        tool, _ = (await client.list_tools()).tools
        assert tool.name == "run_plan" and not tool.annotations.read_only_hint
        assert "- price(item: string): What an item costs." in tool.description

        result = await client.call_tool("run_plan", {"plan": BUY}, progress_callback=progress)
        waiting = result.structured_content
        assert json.loads(result.content[0].text) == waiting and not result.is_error
        assert waiting["status"] == "WAITING" and "approve" in waiting["next"]
        assert waiting["steps"][0]["output"] == {"cents": 450}
        assert waiting["steps"][1]["args"] == {"cents": 450, "card": "***"}
        await until(lambda: any(text == "step 2 charge WAITING" for _, text in told))
        assert len({count for count, _ in told}) == len(told) >= 3

        id = waiting["request_id"]
        assert await call(client, request_id=id) == waiting
        async with parl.connect(**settings) as person:
            await (await person.get(id)).approve(2)
        assert (await call(client, request_id=id, wait_s=60))["answer"] == [450, "charged"]
        assert (await call(client, plan=BUY, request_id=id))["status"] == "SUCCESS"
    assert (tmp_path / "charges").read_text() == "450\n"


async def test_a_wrong_call_says_why_and_one_that_is_given_up_stops_unless_it_has_a_name(tmp_path):
    async with on_stdio(tmp_path, {}) as client:
        failed = await client.call_tool("run_plan", {"plan": '1. prise("tea")'})
        assert failed.is_error and "did you mean price?" in failed.structured_content["error"]
        assert "give a plan" in await call(client)
        assert "there is no run" in await call(client, request_id="none")
        assert "plann" in await call(client, plann="1. hang()")
        assert "call price in a plan" in (await client.call_tool("price", {})).content[0].text
        assert (await call(client, plan="1. hang()", request_id="a", wait_s=0))["next"]

        async with parl.connect(data_dir=tmp_path / ".parl/till") as person:
            asked = [{"request_id": "b"}, {}]
            calls = [asyncio.create_task(call(client, plan="1. hang()", **a)) for a in asked]

            async def running():
                return {run.request_id for run in await person.runs(status="RUNNING")}

            async def all_run():
                return len(await running()) == 3

            await until(all_run)
            for task in calls:
                task.cancel()
            await until(lambda: person.runs(status="CANCELLED"))
            assert await running() == {"a", "b"}


async def test_a_call_that_is_given_up_while_its_run_is_being_logged_stops_it(app, calls):
    async with parl.connect(app, data_dir=":memory:") as client:
        tool = RunPlan(client, gateway_context(client, client.transport.settings).starter)
        plan, caller = Arguments(plan='1. refund("4242")'), Caller()
        calling = tool.call(plan, caller, Progress(None), User(False, None, {}, None))
        task = asyncio.create_task(calling)
        await asyncio.sleep(0)
        task.cancel()
        await until(lambda: client.runs(status="CANCELLED"))


async def test_over_http_a_token_names_the_tenant_and_its_tools(tmp_path):
    @asynccontextmanager
    async def connect(*flags):
        token = shell.parl("token", *flags).ends().out.strip()
        async with (
            create_mcp_http_client({"Authorization": f"Bearer {token}"}) as http,
            Client(streamable_http_client(url, http_client=http)) as client,
        ):
            yield client

    tenants = json.dumps({"acme": {"tools": ["price"]}})
    with Shell(tmp_path, jwt_secret_file="secret", tenants=tenants) as shell:
        url = start_http(shell)
        assert (tmp_path / "secret").stat().st_mode & 0o777 == 0o600
        async with aiohttp.ClientSession() as http:
            assert (await http.post(url, json={})).status == 401
            assert (await http.post(url, headers={"Origin": "http://example.com"})).status == 403
        async with connect("--tenant", "acme") as acme, connect("--scope", "read") as reader:
            tool, _ = (await acme.list_tools()).tools
            assert "charge" not in tool.description and tool.annotations.read_only_hint
            assert re.findall(r"^- (\w+)", await listing(acme), re.MULTILINE) == ["price"]
            assert "no tool named charge" in (await call(acme, plan=BUY, request_id="r"))["error"]
            assert "there is no run" in await call(reader, request_id="r")
            assert "lacks the scope submit" in await call(reader, plan=BUY)


async def test_a_client_that_cuts_descriptions_can_list_every_tool_but_no_undo(tmp_path):
    shelves = [f"shelf{number:03}" for number in range(120)]
    table = f'url = "http://127.0.0.1:1"\ndescription = "{"Counts the Stock. " * 20}"'
    (tmp_path / "parl.toml").write_text("".join(f"[http.{name}]\n{table}\n" for name in shelves))
    async with on_stdio(tmp_path, {"data_dir": tmp_path / "data"}) as client:
        runner, lister = (await client.list_tools()).tools
        assert "124 in all; if this list is cut short, call list_tools" in runner.description[:2048]
        assert lister.annotations.read_only_hint

        async def every(**arguments):
            text = await listing(client, **arguments)
            assert len(text) < 21_000
            following = re.search(r"call list_tools with (.*)\.", text)
            rest = await every(**json.loads(following[1])) if following else []
            return re.findall(r"^- (\w+)", text, re.MULTILINE) + rest

        assert await every() == ["charge", "hang", "hold", "price", *shelves]
        assert await every(search="stock SHELF") == shelves
        assert "- price(item: string): What an item" in await listing(client, search="costs")
        assert "No tool has" in await listing(client, search="release")
        assert "only 124 tools" in await listing(client, offset=124)
        assert "offset: " in await listing(client, offset=-1)
        report = await call(client, plan="1. release({}, null)")
    assert "there is no tool named release" in report["error"]


ASKING = """
1. ask_user("Which item?", choices=["tea", 7])
2. ask_user("Where?", schema={"properties": {"zip": {"type": "integer", "multipleOf": 2}}}) after $1
3. ask_user("Any notes?", schema={"type": "array"}) after $2
4. ask_user("Your age?") after $3
"""


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_question_is_asked_by_elicitation_where_the_client_has_it(tmp_path, mode):
    answers = iter([{"answer": "7"}, {"zip": 3}, {"zip": 4}, {"answer": '["x"]'}, None])
    forms = []

    async def elicit(context, form):
        forms.append(form)
        content = next(answers)
        return types.ElicitResult(action="accept" if content else "decline", content=content)

    async with on_stdio(tmp_path, {}, mode=mode, elicitation_callback=elicit) as client:
        assert "- ask_user(" in (await client.list_tools()).tools[0].description
        report = await call(client, plan=ASKING)
    assert [step.get("output") for step in report["steps"]] == [7, {"zip": 4}, ["x"], None]
    assert "declined" in report["steps"][3]["error"] and "multiple of 2" in forms[2].message
    assert forms[0].requested_schema["properties"]["answer"]["enum"] == ["tea", "7"]


async def test_a_closed_form_leaves_the_question_open_and_other_clients_cannot_ask(tmp_path):
    async def close(context, form):
        return types.ElicitResult(action="cancel")

    async with on_stdio(tmp_path, {}, elicitation_callback=close) as client:
        report = await call(client, plan='1. ask_user("Which?")')
        assert report["status"] == "WAITING" and "must answer" in report["next"]
    async with on_stdio(tmp_path, {}) as client:
        assert "ask_user" not in (await client.list_tools()).tools[0].description
        assert "no tool named ask_user" in (await call(client, plan='1. ask_user("A?")'))["error"]


async def test_code_runs_as_a_plan_in_python(tmp_path):
    async with on_stdio(tmp_path, {}) as client:
        done = await call(client, code='\nprint("hi")\nprice("tea").cents * 2', wait_s=150)
        assert (done["answer"], done["printed"], done["steps"][0]["line"]) == (900, "hi\n", 3)
        assert "not both" in await call(client, code="1", plan="1. finish(1)")
