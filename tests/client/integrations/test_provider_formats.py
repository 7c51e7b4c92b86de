"""What providers stream besides plain calls, and the tool definitions that they take."""

import json

import anthropic
import openai
import pytest
from jsonschema import Draft202012Validator

import parl
from parl.testing import Chunk
from tests.core.plan.replies import FAMILIES, markups

ASKED = {"model": "scripted", "messages": [{"role": "user", "content": "Buy tea."}]}
SIGNED = {"extra_content": {"google": {"thought_signature": "c2ln"}}}


@pytest.fixture
async def client(app, calls):
    async with parl.connect(app, data_dir=":memory:") as client:
        yield client


@pytest.fixture
def streamed(client, model):
    async def streamed(*deltas):
        model.says(*(Chunk({"choices": [{"index": 0, "delta": delta}]}) for delta in deltas))
        async with openai.AsyncOpenAI(base_url=model.url, api_key="none") as sdk:
            stream = await sdk.chat.completions.create(**ASKED, stream=True)
            return await client.run_tool_calls(stream)

    return streamed


def call(id, cents):
    function = {"name": "charge", "arguments": json.dumps({"cents": cents})}
    return {"id": id, "type": "function", "function": function}


async def test_every_field_that_was_streamed_is_kept(streamed):
    def detail(**fields):
        return {"reasoning_details": [{"index": 0, "format": "f", **fields}]}

    result = await streamed(
        {"role": "assistant", "reasoning_content": "Tea, ", "refusal": "Not "},
        {"role": "assistant", "reasoning_content": "then.", "refusal": "gold."},
        detail(type="reasoning.text", text="Te", signature=""),
        detail(type="reasoning.text", text="a", signature="abc"),
        detail(type="reasoning.encrypted", data="one"),
        detail(type="reasoning.encrypted", data="two"),
        {"tool_calls": [{"index": 0, **call("a", 1), **SIGNED}]},
        {"tool_calls": [{"index": 1, **call("b", 2)}, {"index": 2, **call("c", 3)}]},
        {"tool_calls": [{"index": 1, **SIGNED}, {"index": 0, **SIGNED}], **SIGNED},
    )
    assert result.assistant == [
        {
            "role": "assistant",
            "content": None,
            "reasoning_content": "Tea, then.",
            "refusal": "Not gold.",
            "reasoning_details": [
                *detail(type="reasoning.text", text="Tea", signature="abc")["reasoning_details"],
                *detail(type="reasoning.encrypted", data="one")["reasoning_details"],
                *detail(type="reasoning.encrypted", data="two")["reasoning_details"],
            ],
            "tool_calls": [call("a", 1) | SIGNED, call("b", 2) | SIGNED, call("c", 3)],
            **SIGNED,
        }
    ]
    assert len(result) == 3


async def test_content_in_parts_is_kept_as_parts(streamed):
    def thinking(text):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}

    result = await streamed(
        *({"content": content} for content in ("", [thinking("H")], [thinking("m")], "No ", "tea."))
    )
    assert result.assistant[0]["content"] == [thinking("Hm"), {"type": "text", "text": "No tea."}]
    assert result.text == "No tea."


async def test_markup_that_a_server_left_in_the_content_is_run(client, calls):
    for family in FAMILIES:
        draft, meant = (markups("charge", {"cents": cents})[family] for cents in (1, 450))
        content = f"[THINK]{draft}[/THINK]Paying. {meant}{meant}"
        result = await client.run_tool_calls({"role": "assistant", "content": content})
        assert [message["content"] for message in result] == ["charged 450"] * 2
        assert result.assistant[0]["tool_calls"] == [call("call_0", 450), call("call_1", 450)]
        assert result.text == "Paying.", family
    assert set(calls) == {450}


async def test_a_list_sent_as_a_string_is_decoded_and_is_the_same_write(app):
    made = []

    @app.tool(idempotent=False)
    def book(guests: list[str]):
        made.append(guests)

    async with parl.connect(app, data_dir=":memory:") as client:
        for guests in ('["Ida"]', ["Ida"], '["Ida"]'):
            function = {"name": "book", "arguments": json.dumps({"guests": guests})}
            response = {"role": "assistant", "tool_calls": [{"id": "a", "function": function}]}
            assert (await client.run_tool_calls(response, request_id="t"))[0]["content"] == "null"
    assert made == [["Ida"]]


def use(id, name, **args):
    return {"type": "tool_use", "id": id, "name": name, "input": args}


TEA, PAY = use("a", "shop_price", item="tea"), use("b", "charge", cents=450)
TEXT = {"type": "text", "text": "One moment."}
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
SEARCH = use("s", "web_search") | {"type": "server_tool_use"}
FALLBACK = {"type": "fallback", "from": {"model": "m"}, "to": {"model": "n"}}
MESSAGE = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": []}
MESSAGE |= {"usage": {"input_tokens": 1, "output_tokens": 1}}
START = {"type": "message_start", "message": MESSAGE}


def block(index, content, *deltas, **stop):
    if "input" in content:
        deltas = [{"type": "input_json_delta", "partial_json": json.dumps(content["input"])}]
        content = content | {"input": {}}
    yield {"type": "content_block_start", "index": index, "content_block": content}
    yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
    yield {"type": "content_block_stop", "index": index, **stop}


def blocks(*contents):
    return [event for index, content in enumerate(contents) for event in block(index, content)]


def end(reason):
    return {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": MESSAGE["usage"]}


@pytest.fixture(params=["stream", "helper"])
def from_anthropic(request, client, provider):
    async def from_anthropic(*events):
        provider.replies.append([START, *events, {"type": "message_stop"}])
        async with anthropic.AsyncAnthropic(**provider.options) as sdk:
            messages, asked = sdk.beta.messages, ASKED | {"max_tokens": 99}
            if request.param == "stream":
                return await client.run_tool_calls(await messages.create(**asked, stream=True))
            async with messages.stream(**asked) as stream:
                return await client.run_tool_calls(stream)

    return from_anthropic


def answered(result):
    return {b["tool_use_id"]: b["is_error"] for message in result for b in message["content"]}


@pytest.mark.parametrize("content", [TEA, PAY], ids=["read", "write"])
async def test_a_block_that_is_incomplete_or_last_before_a_cut_does_not_run(
    from_anthropic, calls, content
):
    result = await from_anthropic(
        *block(0, TEXT), *block(1, content, incomplete=True), end("max_tokens")
    )
    assert (result, result.assistant[0]["content"]) == ([], [TEXT])
    for events in (
        [*block(0, content), end("max_tokens")],
        [*block(0, content), end("refusal")],
        blocks(content)[:-1],
    ):
        assert answered(await from_anthropic(*events)) == {content["id"]: True}
    assert calls == []


async def test_a_fallback_discards_the_calls_before_it(from_anthropic, client, calls):
    later = use("c", "charge", cents=7)
    content = [THINKING, TEXT, SEARCH, PAY, TEA, FALLBACK, later]
    whole = MESSAGE | {"content": content, "stop_reason": "tool_use"}
    streamed = await from_anthropic(*blocks(*content), end("tool_use"))
    for result in (streamed, await client.run_tool_calls(whole)):
        assert result.assistant[0]["content"] == [TEXT, FALLBACK, later]
        assert answered(result) == {"c": False}
    assert calls == [7, 7]


async def test_a_stream_that_starts_again_discards_its_first_try(client, calls):
    later = use("c", "charge", cents=7)
    events = [START, *blocks(PAY, TEXT), START, *blocks(later), end("tool_use")]
    result = await client.run_tool_calls(events)
    assert (result.assistant[0]["content"], calls) == ([later], [7])


async def test_a_paused_turn_says_so_and_a_compaction_block_is_whole(from_anthropic, calls):
    result = await from_anthropic(*blocks(SEARCH), end("pause_turn"))
    assert (result, result.paused, result.assistant[0]["content"]) == ([], True, [SEARCH])

    result = await from_anthropic(*blocks(PAY, SEARCH), end("pause_turn"))
    assert (answered(result), calls) == ({"b": False}, [450])

    summary = {"content": "They want tea.", "encrypted_content": "abc"}
    compaction = block(0, {"type": "compaction"}, {"type": "compaction_delta", **summary})
    result = await from_anthropic(*compaction, end("compaction"))
    assert result.assistant[0]["content"] == [{"type": "compaction", **summary}]
    assert (result.paused, result.text) == (True, "")
    assert not (await from_anthropic(*blocks(TEXT), end("end_turn"))).paused


@pytest.mark.parametrize("api", ["openai", "responses", "anthropic"])
async def test_definitions_are_in_the_schema_that_providers_take(app, api):
    text = {"type": "string"}
    parameters = {
        "$schema": "http://json-schema.org/draft-04/schema#",
        "properties": {
            "rows": {"type": "array", "items": {"anyOf": [{"type": ["array", "null"]}, text]}},
            "pair": {"type": "array", "items": [text, {"type": "integer"}]},
            "size": {"type": "number", "minimum": 0, "exclusiveMinimum": True},
        },
        "anyOf": [
            {"properties": {"id": text, "by": {"enum": ["id"]}}, "required": ["id", "by"]},
            {"properties": {"name": text, "by": {"enum": ["name"]}}, "required": ["name", "by"]},
        ],
        "not": {"required": ["id", "name"]},
    }
    app.tool(name="find", parameters=parameters, idempotent=True)(lambda **args: args)
    async with parl.connect(app, data_dir=":memory:") as client:
        (tool,) = await client.tool_definitions(api)
        both = '1. find(id="a", name="b", by="id")'
        assert (await client.run(plan=both)).status == "FAILED"  # The whole schema still holds.
    tool = tool.get("function", tool)
    schema = tool.get("parameters") or tool["input_schema"]
    Draft202012Validator.check_schema(schema)
    fields = schema.pop("properties")
    assert schema == {"type": "object", "required": ["by"]}
    assert tool["description"] == "Give id, or name."
    assert fields["rows"]["items"]["anyOf"][0]["items"] == {}
    assert fields["pair"]["items"] == {"anyOf": [text, {"type": "integer"}]}
    assert fields["size"]["exclusiveMinimum"] == 0 and "minimum" not in fields["size"]
    assert fields["by"] == {"anyOf": [{"enum": ["id"]}, {"enum": ["name"]}]}


async def test_parameter_names_that_providers_refuse_get_aliases(app):
    names = ["created[gte]", "date<", "date>", "date_"]
    parameters = {"properties": {name: {} for name in names}, "required": names}
    app.tool(name="find", parameters=parameters, idempotent=True)(lambda **args: args)
    async with parl.connect(app, data_dir=":memory:") as client:
        (tool,) = await client.tool_definitions("anthropic")
        aliases = tool["input_schema"]["required"]
        assert (await client.tool_definitions())[0]["function"]["parameters"]["required"] == aliases
        assert list(tool["input_schema"]["properties"]) == aliases
        assert all(alias.isidentifier() for alias in aliases) and "date<" in tool["description"]
        asked = use("a", "find", **dict(zip(aliases, names, strict=True)))
        result = await client.run_tool_calls({"role": "assistant", "content": [asked]})
    assert result.outcomes["a"].answer == {name: name for name in names}


async def test_more_tools_than_the_chat_api_takes_is_an_error_that_says_what_to_do(app):
    for number in range(129):
        app.add(lambda: 1, name=f"t{number:03}", idempotent=True)
    async with parl.connect(app, data_dir=":memory:") as client:
        with pytest.raises(parl.ConfigError, match=r"at most 128 tools.*t128.*tools="):
            await client.tool_definitions()
        assert len(await client.tool_definitions("anthropic")) == 129
