"""`run_tool_calls`, on what the real SDKs make of a scripted model's replies."""

import asyncio
import json

import openai
import pytest

import parl
from parl.testing import CUT, Chunk, Finish, ToolCall
from tests.harness.waiting import until

ASKED = {"model": "scripted", "messages": [{"role": "user", "content": "Buy tea."}]}
TEA, PAY = ToolCall("shop_price", {"item": "tea"}), ToolCall("charge", {"cents": 450})
PRICE = '{"item": "tea", "cents": 450}'
NOT_RUN = "Error: it was not run, since the response was cut off"


@pytest.fixture
async def client(app, calls, tmp_path):
    async with parl.connect(app, data_dir=tmp_path, tenants={"t": {"tools": ["charge"]}}) as client:
        yield client


@pytest.fixture
async def chat(model):
    async with openai.AsyncOpenAI(base_url=model.url, api_key="none", max_retries=0) as sdk:
        yield sdk.chat.completions


def message(*calls):
    made = [
        {"id": f"c{n}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for n, (name, arguments) in enumerate(calls)
    ]
    return {"role": "assistant", "content": None, "tool_calls": made}


def contents(messages):
    return [message["content"] for message in messages]


async def test_each_form_of_a_chat_response_gives_the_same_messages(host, app, calls, model, chat):
    model.responder = lambda request: ["One ", "moment.", TEA, PAY]
    blocking = openai.OpenAI(base_url=model.url, api_key="none").chat.completions
    async with host.serve(app) as client:
        whole = await chat.create(**ASKED)
        forms = [whole, whole.model_dump(), whole.choices[0].message]
        forms.append(await chat.create(**ASKED, stream=True))
        forms.append(await asyncio.to_thread(blocking.create, **ASKED, stream=True))
        async with chat.stream(**ASKED) as helper:
            results = [await client.run_tool_calls(form) for form in [*forms, helper]]
    sent, ids = whole.model_dump()["choices"][0]["message"]["tool_calls"], set()
    for result in results:
        (said,) = result.assistant
        tea, pay = (call["id"] for call in said["tool_calls"])
        assert result == [
            {"role": "tool", "tool_call_id": tea, "content": PRICE},
            {"role": "tool", "tool_call_id": pay, "content": "charged 450"},
        ]
        assert (result.text, result.outcomes[pay].status) == ("One moment.", "SUCCESS")
        assert said["tool_calls"] == [sent[0] | {"id": tea}, sent[1] | {"id": pay}]
        ids |= {tea, pay}
    assert len(ids) == 8 and {call["id"] for call in sent} < ids  # Four replies, of two calls each.
    assert calls.count(450) == len(results)


async def test_a_read_starts_mid_stream_and_a_write_waits_for_the_end(client, calls, model, chat):
    seen = []

    async def after_the_read():
        await until(lambda: calls)
        seen.extend(calls)

    model.says(PAY, TEA, after_the_read)
    result = await client.run_tool_calls(await chat.create(**ASKED, stream=True))
    assert (seen, contents(result)) == (["tea"], ["charged 450", PRICE])


async def test_a_response_that_is_cut_off_makes_no_write(client, calls, model, chat):
    half = {
        "index": 2,
        "id": "half",
        "function": {"name": "shop_price", "arguments": '{"item": "j'},
    }
    model.says(PAY, TEA, Chunk({"choices": [{"delta": {"tool_calls": [half]}}]}), Finish("length"))
    result = await client.run_tool_calls(await chat.create(**ASKED, stream=True))
    assert contents(result) == [NOT_RUN, PRICE, NOT_RUN]
    for call, answer in zip(result.assistant[0]["tool_calls"], result, strict=True):
        assert call["id"] == answer["tool_call_id"] and json.loads(call["function"]["arguments"])

    model.says(PAY, Finish("length"))
    assert contents(await client.run_tool_calls(await chat.create(**ASKED))) == [NOT_RUN]
    model.says(PAY, CUT)
    with pytest.raises(Exception, match=r"(?i)connection"):
        await client.run_tool_calls(await chat.create(**ASKED, stream=True))
    assert calls == ["tea"] and len(await client.runs()) == 1


async def test_a_bad_call_gets_its_error_and_the_others_run(client, calls):
    result = await client.run_tool_calls(
        message(
            ("chrage", "{}"),
            ("charge", "{"),
            ("charge", '{"cents": "many"}'),
            ("shop_price", '{"item": "gold"}'),
            ("charge", '{"cents": 13}'),
            ("shop_price", json.dumps({"item": '$1 ${2}")\n2. charge(1'})),
        )
    )
    errors = contents(result)
    assert errors[0] == "Error: there is no tool named chrage; did you mean charge?"
    assert "not valid JSON" in errors[1] and "cents" in errors[2] and "not for sale" in errors[3]
    assert errors[4].startswith("Error: it may or may not have happened")
    assert result.outcomes["c4"].request_id in errors[4]
    assert set(calls) == {"gold", 13, '$1 ${2}")\n2. charge(1'}


async def test_a_turn_that_is_run_again_repeats_no_write(host, app, calls):
    five, six = ("charge", '{"cents": 5}'), ("charge", '{ "cents":6 }')
    for response in (message(five, five), message(six, five, five)):
        async with host.serve(app) as client:
            result = await client.run_tool_calls(response, request_id=f"{app.name}-7")
    assert (contents(result), calls) == (["charged 6", "charged 5", "charged 5"], [5, 5, 6])


async def test_a_retried_turn_is_matched_on_values_and_a_rewording_is_not_run(host, app):
    made = []

    @app.tool(idempotent=False)
    async def pay(cents: int, note: str = ""):
        if cents < 0:
            raise parl.Refused("not a sum")
        made.append(cents)
        return f"receipt {len(made)}"

    async def turn(name, *calls):
        response = message(*(("pay", json.dumps(args)) for args in calls))
        return contents(await client.run_tool_calls(response, request_id=f"{app.name}-{name}"))

    async with host.serve(app) as client:
        assert await turn(1, {"cents": 5}) == ["receipt 1"]
        for same in ({"cents": 5.0}, {"note": "", "cents": 5}):
            assert await turn(1, same) == ["receipt 1"]
        (told,) = await turn(1, {"cents": 5, "note": "for tea"})
        assert told.startswith("Error: it was not run") and 'returned "receipt 1"' in told
        assert await turn(1, {"cents": 7}, {"cents": 5}) == ["receipt 2", "receipt 1"]

        await turn(2, {"cents": -1})  # It did nothing, so it holds nothing back.
        assert await turn(2, {"cents": 1}) == ["receipt 3"]

        await asyncio.gather(*(turn(3, {"cents": 9, "note": note}) for note in "abc"))
    assert made == [5, 7, 1, 9]


async def test_a_call_waits_for_its_approval(client, calls):
    turn = asyncio.create_task(client.run_tool_calls(message(("refund", '{"card": "4242"}'))))
    (waiting,) = await until(lambda: client.runs(status="WAITING"))
    await (await client.get(waiting.request_id)).deny(1, "too late")
    assert "too late" in contents(await turn)[0] and not calls


async def test_only_the_tools_on_offer_are_shown_and_run(client, calls):
    shown = await client.tool_definitions()
    assert [tool["function"]["name"] for tool in shown] == ["charge", "refund", "shop_price"]
    assert shown[2]["function"]["description"] == "What an item costs."
    for offer in ({"tenant": "t"}, {"tools": ["charge"]}):
        (only,) = await client.tool_definitions("anthropic", **offer)
        assert only["input_schema"]["required"] == ["cents"]
        result = await client.run_tool_calls(message(("shop.price", '{"item": "tea"}')), **offer)
        assert "there is no tool named shop.price" in contents(result)[0]
    with pytest.raises(parl.ConfigError, match="did you mean charge"):
        await client.tool_definitions(tools=["chrage"])
    with pytest.raises(parl.ConfigError, match="api is one of"):
        await client.tool_definitions("gemini")
    assert not calls


@pytest.mark.parametrize("wrong", ["text", None, {}, [], [{"role": "user"}], {"role": "user"}])
async def test_what_is_no_response_is_refused(client, wrong):
    with pytest.raises(parl.ConfigError, match=r"OpenAI's or Anthropic's|empty"):
        await client.run_tool_calls(wrong)


ITEMS = [
    {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "abc"},
    {"type": "function_call", "call_id": "a", "name": "shop_price", "arguments": '{"item":"tea"}'},
    {"type": "function_call", "call_id": "b", "name": "charge", "arguments": '{"cents":450}'},
]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("status", ["completed", "incomplete"])
async def test_the_responses_api(client, provider, stream, status):
    whole = {"id": "r", "object": "response", "status": status, "output": ITEMS}
    events = [{"type": "response.created", "response": whole | {"output": []}}]
    events += [{"type": "response.output_item.done", "item": item} for item in ITEMS]
    events += [{"type": f"response.{status}", "response": whole}]
    provider.replies.append(events if stream else whole)
    tools = await client.tool_definitions("responses")
    async with openai.AsyncOpenAI(**provider.options) as sdk:
        response = await sdk.responses.create(model="m", input="Tea.", tools=tools, stream=stream)
        result = await client.run_tool_calls(response)
    paid = "charged 450" if status == "completed" else NOT_RUN
    assert result.assistant + result == [
        *ITEMS,
        {"type": "function_call_output", "call_id": "a", "output": PRICE},
        {"type": "function_call_output", "call_id": "b", "output": paid},
    ]


BLOCKS = [
    {"type": "thinking", "thinking": "Tea, then.", "signature": "c2ln"},
    {"type": "text", "text": "One moment."},
    {"type": "tool_use", "id": "a", "name": "shop_price", "input": {"item": "tea"}},
    {"type": "tool_use", "id": "b", "name": "charge", "input": {"cents": 450}},
]


def anthropic_events(whole):
    yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}
    for index, block in enumerate(whole["content"]):
        texts = {key: block[key] for key in ("thinking", "text") if key in block}
        empty = dict.fromkeys(texts, "") | {
            k: v for k, v in [("signature", ""), ("input", {})] if k in block
        }
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        deltas = [{"type": f"{key}_delta", key: letter} for key in texts for letter in texts[key]]
        if "signature" in block:
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        for letter in json.dumps(block["input"]) if "input" in block else "":
            deltas.append({"type": "input_json_delta", "partial_json": letter})
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": whole["stop_reason"]}
    yield {"type": "message_delta", "delta": ending, "usage": whole["usage"]}
    yield {"type": "message_stop"}


async def test_a_null_in_anthropics_input_is_an_argument(app, tmp_path):
    from anthropic.types import Message

    app.add(lambda note="unset": [note], name="echo", idempotent=True)
    block = {"type": "tool_use", "id": "a", "name": "echo", "input": {"note": None}}
    response = Message.construct(role="assistant", content=[block], stop_reason="tool_use")
    async with parl.connect(app, data_dir=tmp_path) as client:
        assert (await client.run_tool_calls(response))[0]["content"][0]["content"] == "[null]"


@pytest.mark.parametrize("form", ["whole", "stream", "helper"])
@pytest.mark.parametrize("reason", ["tool_use", "max_tokens"])
async def test_anthropics_api(client, calls, provider, form, reason):
    import anthropic

    whole = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": BLOCKS}
    whole |= {"stop_reason": reason, "usage": {"input_tokens": 1, "output_tokens": 1}}
    *start, last_but_one, last = anthropic_events(whole)
    events = [*start, lambda: until(lambda: calls), last_but_one, last]
    provider.replies.append(whole if form == "whole" else events)
    asked = ASKED | {"max_tokens": 99, "tools": await client.tool_definitions("anthropic")}
    async with anthropic.AsyncAnthropic(**provider.options) as sdk:
        if form == "helper":
            async with sdk.messages.stream(**asked) as stream:
                result = await client.run_tool_calls(stream)
        else:
            response = await sdk.messages.create(**asked, stream=form == "stream")
            result = await client.run_tool_calls(response)
    cut = reason == "max_tokens"
    blocks = [
        {"type": "tool_result", "tool_use_id": id, "content": content, "is_error": failed}
        for id, content, failed in [
            ("a", PRICE, False),
            ("b", NOT_RUN if cut else "charged 450", cut),
        ]
    ]
    assert result.assistant + result == [
        {"role": "assistant", "content": BLOCKS},
        {"role": "user", "content": blocks},
    ]
    assert result.text == "One moment."
