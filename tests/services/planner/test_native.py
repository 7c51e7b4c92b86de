"""Streamed `tool_calls`, in each shape that servers send, become the right steps."""

import json
import random
import re

import pytest

from parl_schemas.tools import ToolProfile, ToolSpec
from tests.core.plan.replies import FAMILIES, THOUGHTS, markups
from tests.core.plan.support import TEXT, TOOLS, catalog, lit, parse, tool
from tests.services.planner.support import Heard, toolset

TWO = '1. f(a=1)\n2. g(a="}")\n'
ONE = '{"a": 1}'


def part(index=None, id=None, name=None, text=None):
    fragment = {"index": index, "id": id, "function": {"name": name, "arguments": text}}
    return {key: value for key, value in fragment.items() if value is not None}


def hear(fragments, whole=True, **options):
    heard = Heard(native=True, **options)
    for fragment in fragments:
        heard.reply.tool_call(fragment)
    if whole is not None:
        heard.reply.close(whole)
    return heard


# A fragment is its index, id, name and arguments, with a dash for what it lacks.
SHAPES = {
    "usual": '0 x f | 0 - - {"a":1} | 1 y g | 1 - - {"a":"}"}',
    "no index": '- x f {"a" | - - - :1} | - y g {"a":"}"}',
    "no index or id": '- - f {"a":1} | - - g {"a" | - - - :"}"}',
    "one index, two ids": '0 x f {"a":1} | 0 y g { | 0 - - "a":"}"}',
    "one id, two indexes": '0 x f { | 1 x g { | 0 x - "a":1} | 1 x - "a":"}"}',
    "new index": '0 x f | 1 - - { | 2 - - "a":1} | 3 y g {"a":"}"}',
    "arguments first": '0 - - {"a":1} | 0 x f | 1 y - {"a":"}"} | 1 - g',
    "interleaved": '0 x f | 1 y g { | 0 - - {"a":1} | 1 - - "a":"}"}',
    "name repeated": '0 x f { | 0 x f "a":1} | 0 x f | 1 y g {"a":"}"}',
    "sent again": '0 x f {"a":1} | 1 y g {"a":"}"} | 0 x f {"a":1} | 1 y g {"a":"}"}',
    "an id a fragment": '0 p f { | 0 q - "a":1} | 1 r g {"a":"}"}',
    "empty object first": '0 x f {} | 0 - - {"a":1} | 1 y g {"a":"}"}',
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_gives_the_calls_before_the_stream_ends(shape):
    fragments = [
        part(*(None if word == "-" else int(word) if word.isdigit() else word for word in words))
        for words in map(str.split, SHAPES[shape].split(" | "))
    ]
    heard = hear(fragments, whole=None)
    assert heard.text == TWO
    heard.reply.close(whole=True)
    assert (heard.text, heard.faults) == (TWO, [])


def test_equal_calls_with_their_own_ids_are_both_made():
    assert hear([part(0, "x", "f", ONE), part(0, "y", "f", ONE)]).text == "1. f(a=1)\n2. f(a=1)\n"


def test_arguments_that_come_parsed_or_with_space_after_them():
    assert hear([part(0, "x", "f", {"a": 1}), part(0, text=" ")]).text == "1. f(a=1)\n"


def test_a_name_in_pieces():
    fragments = [part(0, "x", "get_"), part(0, None, "tide"), part(0, None, None, ONE)]
    assert hear(fragments).text == "1. get_tide(a=1)\n"


@pytest.mark.parametrize("text", ["", "{}", "null"])
def test_no_arguments_mean_none_only_once_the_stream_has_ended_well(text):
    assert hear([part(0, "x", "send", text)], whole=False).text == ""
    assert hear([part(0, "x", "send", text)]).text == "1. send()\n"


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("wether", "{}", "no tool named wether; did you mean weather?"),
        ("f", '{"a": "cut', "not valid JSON"),
        ("f", '{"a": 1}{"a": 2}', "not valid JSON"),
        ("f", '{"a": 1, "a": 2}', "given twice"),
        ("f", "[" * 100_000 + "]" * 100_000, "not valid JSON"),
        ("f", "[1]", "one JSON object"),
        ("", ONE, "no name"),
    ],
    ids=range(7),
)
def test_a_bad_call_is_a_fault_and_never_a_step(name, text, words):
    heard = hear([part(0, "x", name, text)])
    assert heard.text == "" and words in heard.faults[0]


def test_arguments_are_exact_however_they_are_cut():
    rng = random.Random(0)
    pieces = [*'"\\{}[]\n\r\0\u2028\ufeff成😀#', "$1", "${1}", "$$", "</think>", "\n2. send()\n"]
    for _ in range(200):
        texts = ["".join(rng.choices(pieces, k=rng.randint(0, 6))) for _ in range(3)]
        args = {
            "from": "x",
            "max-stops": {texts[0]: [texts[1], 10**30, -0.5, None]},
            "in": texts[2],
        }
        text, size = json.dumps(args, ensure_ascii=rng.random() < 0.5), rng.randint(1, 4)
        cut = [part(1, text=text[at : at + size]) for at in range(0, len(text), size)]
        _, step = parse(hear([part(0, "w", "f", ONE), part(1, "x", "route"), *cut]).text)
        assert step.args == {name: lit(value) for name, value in args.items()}


def test_odd_names_get_aliases_that_providers_accept():
    names = ["sea.tide", "sea_tide", "天气", "天空", "a" * 100, "a" * 101]
    tools = catalog(*(tool(name, {}) for name in names))
    aliases = [item["function"]["name"] for item in toolset(tools).definitions]
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", alias) for alias in aliases)
    heard = hear([part(i, str(i), alias, "{}") for i, alias in enumerate(aliases)], tools=tools)
    assert [step.tool for step in parse(heard.text, tools=tools)] == sorted(names)


@pytest.mark.parametrize(
    ("text", "is_answer"),
    [
        ("It is 12 C (cold).", True),
        ("<think>\n1. f()\n</think>Cold.", True),
        ('<tool_call>{"name": "f", "arguments": {}}</tool_call>', False),
        ('{"name": "f", "parameters": {}}', False),
        ("[f(a=1)]", False),
    ],
)
def test_text_is_the_answer_unless_the_server_left_calls_in_it(text, is_answer):
    heard = Heard(native=True)
    heard.reply.text(text)
    heard.reply.close(whole=True)
    if is_answer:
        assert (heard.switches, heard.text) == ([("answer", None)], text.rpartition(">")[2])
    else:
        assert [step.tool for step in parse(heard.text, tools=TOOLS)] == ["f"]


@pytest.mark.parametrize(("words", "switches"), [(3, []), (300, ["answer", "plan"])])
def test_text_before_calls_is_no_answer(words, switches):
    heard = Heard(native=True)
    for _ in range(words):
        heard.reply.text("hm ")
    heard.reply.tool_call(part(0, "x", "f", ONE))
    assert ([to for to, _ in heard.switches], heard.text) == (switches, "1. f(a=1)\n")


@pytest.mark.parametrize("kind", ["plan", "join"])
def test_words_that_may_lead_up_to_a_secret_argument_are_not_streamed(kind):
    profile = ToolProfile(idempotent=True, secret=["card"])
    tools = {
        "check": ToolSpec(name="check", parameters={"properties": {"card": {}}}, profile=profile)
    }
    heard = Heard(kind, native=True, tools=tools)
    heard.reply.text("I will use the card 4242. " * 50)
    assert not heard.tokens
    heard.reply.close(whole=True)
    assert heard.text.count("4242") == 50


def said(text, kind="plan", fragments=(), tools=TOOLS):
    heard = Heard(kind, native=True, tools=tools)
    for letter in text:
        heard.reply.text(letter)
    for fragment in fragments:
        heard.reply.tool_call(fragment)
    heard.reply.close(whole=True)
    return heard


@pytest.mark.parametrize("kind", ["plan", "join"])
@pytest.mark.parametrize("family", FAMILIES)
def test_markup_that_the_server_left_in_the_text_is_a_call(kind, family):
    tools = catalog(tool("sea.tide", {"port": TEXT, "day": TEXT}))
    call = markups("sea_tide", {"port": "$1", "day": "7"})[family]
    for before in ("", "Let me look.\n", "Hm. " * 200, f"[THINK]{call}[/THINK]"):
        heard = said(before + call, kind, tools=tools)
        assert (heard.text, heard.faults) == ('1. sea.tide(port="$$1", day="7")\n', [])


@pytest.mark.parametrize("form", THOUGHTS)
def test_a_call_in_reasoning_is_no_call(form):
    heard = said(form.format("1. send()\n" + "Hm. " * 200, "Cold."))
    assert (heard.switches, heard.text) == ([("answer", None)], "Cold.")


def test_markup_beside_the_servers_own_calls_is_made_once():
    text = markups("f", {"a": 1})["qwen"] + markups("g", {"a": 2})["qwen"]
    assert said(text, fragments=[part(0, "x", "f", ONE)]).text == "1. f(a=1)\n2. g(a=2)\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("<function=g><parameter=a>1", "not finished"),
        ('<tool_call>{"name": "g", "arguments": {}, "if": 1}</tool_call>', "can't be read"),
        ("And then g(2).", "a call to g, which was not made"),
    ],
)
def test_a_call_in_the_text_that_is_not_read_is_a_fault(text, words):
    assert words in said(text, fragments=[part(0, "x", "f", ONE)]).faults[0]


def test_markup_that_an_answer_shows_as_code_is_not_run():
    text = f"Write:\n```\n{markups('send', {})['glm']}\n```"
    assert said(text, "join").text == text
