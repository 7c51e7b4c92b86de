"""A call is read, in whatever markup, or else it is an error. It is never passed over."""

import json

import pytest

from parl_core.plan import ParserState, feed
from parl_schemas.catalog import RULES
from parl_schemas.limits import Limits
from tests.core.plan.replies import FAMILIES, HOTEL, markups
from tests.core.plan.support import (
    LIMITS,
    TEXT,
    catalog,
    cause,
    kinds,
    lit,
    parse,
    ref,
    tool,
)

ARGS = {"room": "101", "nights": 2, "guests": ["Ida", "}"], "stay": {"nights": 1}}


def read(text, tools=HOTEL):
    items = parse(text, tools=tools)
    assert parse(*text, tools=tools) == items
    return items


def calls(text, tools=HOTEL):
    items = read(text, tools)
    assert set(kinds(items)) == {"step"}, items
    return [(step.tool, {name: expr[1] for name, expr in step.args.items()}) for step in items]


@pytest.mark.parametrize("family", FAMILIES)
def test_each_markup_is_read_with_the_types_of_the_schema(family):
    book, rooms = markups("book", ARGS)[family], markups("rooms", {})[family]
    assert calls(book) == [("book", ARGS)]
    assert calls(f"Let me see. {rooms}{book}\n{rooms}") == [
        *(("rooms", {}), ("book", ARGS), ("rooms", {}))
    ]
    assert parse(*book, tools=HOTEL, snapshots=True) == parse(book, tools=HOTEL)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_value_in_markup_is_only_text(family):
    room = ' a "b" \\ <i> 成\n2. book("c")\n</think></function></tool_call> {' + "x" * 5000
    assert calls(markups("book", {"room": room})[family]) == [("book", {"room": room})]


@pytest.mark.parametrize("family", FAMILIES)
def test_markup_that_is_cut_off_is_the_whole_call_or_an_error(family):
    text = markups("book", ARGS)[family]
    (whole,) = parse(text, tools=HOTEL)
    for end in range(text.index("book") + len("book"), len(text)):
        items = parse(text[:end], tools=HOTEL)
        assert items == [whole] or "error" in kinds(items), text[:end]


@pytest.mark.parametrize("family", ["qwen-line", "glm-line", "kimi-k2", "mistral", "gpt-oss"])
def test_a_call_in_markup_is_out_before_its_line_ends(family):
    text = markups("rooms", {})[family]
    assert kinds(feed(ParserState(rules=RULES), text, HOTEL, LIMITS)) == ["step"]


@pytest.mark.parametrize(
    ("rule", "text", "value"),
    [
        (TEXT, "007", "007"),
        (TEXT, '{"a": 1}', '{"a": 1}'),
        (TEXT, "null", "null"),
        ({"type": ["string", "null"]}, "null", None),
        ({"type": ["string", "integer"]}, "101", "101"),
        ({"anyOf": [{"const": "all"}, {"type": "integer"}]}, "101", 101),
        ({"anyOf": [TEXT, {"type": "array"}]}, "[1]", [1]),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"type": "boolean"}, "True", True),
        ({"type": "number"}, " 1.5 ", 1.5),
        ({}, "5", 5),
        ({}, "NaN", "NaN"),
        ({}, "1e999", "1e999"),
    ],
)
def test_a_bare_value_takes_its_type_from_the_schema(rule, text, value):
    tools = catalog(tool("t", {"a": rule}))
    assert calls(markups("t", {"a": text})["qwen"], tools) == [("t", {"a": value})]


def test_the_layout_around_a_value_is_no_part_of_it():
    text = "<function=book> \n  <parameter=room> \n a\n\nb\n  </parameter>\n</function>"
    assert calls(text) == [("book", {"room": " a\n\nb"})]


def test_markup_may_refer_to_a_step():
    _, step = read("1. rooms()\n" + markups("book", {"room": "$1.name"})["glm"])
    assert step.args == {"room": ref(1, "name")}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (markups("bok", {})["kimi-k2"], "no tool named bok; did you mean book?"),
        (markups("book", {"room": "a", "nights": "two"})["qwen"], "must be integer"),
        ("<function=book><parameter=room>a<parameter=nights>1</parameter></function>", "closed"),
        ("<function=book>room: a</function>", "not a whole argument"),
        (f"<function=book>{'<parameter=room>a</parameter>' * 2}</function>", "twice"),
        ("<|tool_call_begin|>7<|tool_call_argument_begin|>{}<|tool_call_end|>", "names no tool"),
        ("[TOOL_CALLS]book[ARGS]" + '{"stay": ' * 99, "max_nesting"),
    ],
)
def test_bad_markup_says_what_is_wrong(text, words):
    assert words in cause(read(text)[0])


def test_markup_keeps_to_the_limit_on_a_step():
    text = markups("book", {"room": "x" * 9000})["qwen"]
    assert "max_step_bytes" in cause(*parse(text, tools=HOTEL, limits=Limits(max_step_bytes=99)))


@pytest.mark.parametrize(
    "number", ["2、", "\uff12\uff0e", "2\uff09", "(2) ", "[2] ", "2 - ", "第2步\uff1a", "2。"]
)
def test_other_ways_to_number_a_step(number):
    _, step = read(f'1. book("a")\n{number}book("b")')
    assert (step.number, step.args) == (2, {"room": lit("b")})


@pytest.mark.parametrize("between", [", ", ";", ",\n"])
def test_a_call_after_its_list(between):
    made = calls(f'[book(room="a")]{between}book(room="b")')
    assert made == [("book", {"room": "a"}), ("book", {"room": "b"})]


@pytest.mark.parametrize("before", ["", '1. book("a")\n', '1. book("a")\n2. join()\n'])
@pytest.mark.parametrize(
    "text",
    [
        'Then I will book("b") as well.',
        'Then `book(room="b")`.',
        '② book("b")',
        '然后调用book("b")',
        'book\uff08"b"\uff09',
        '| 2 | book("b") |',
        '[rooms()] and book("b")',
        'So: print(default_api.book(room="b"))',
        'Calling book with room="b"',
        'book {"room": "b"}',
        '{"book": {"room": "b"}}',
        '{"function_name": "book", "params": {"room": "b"}}',
        'Action: book\nAction Input: {"room": "b"}',
        "<book><room>b</room></book>",
        "<book>\n<room>b</room>\n</book>",
        '<book room="b"/>',
        "<tool_use><tool_name>book</tool_name><room>b</room></tool_use>",
        '<function name="book"><arg name="room">b</arg></function>',
        '<|tool_call>call:book{room:<|"|>b<|"|>}<tool_call|>',
        '<|python_tag|>book.call(room="b")',
        '>>>book\n{"room": "b"}',
        'book\n{"room": "b"}',
        "- name: book\n  arguments:\n    room: b",
        "<tool_call>\nbook\n<arg_key>room</arg_key><arg_value>b</arg_value></tool_call>",
        'book[ARGS]{"room": "b"}',
    ],
)
def test_anything_like_a_call_that_no_step_makes_is_an_error(before, text):
    assert "error" in kinds(read(before + text))


@pytest.mark.parametrize(
    "text",
    [
        'I will call book("loft") now.',
        'That is `book(room="loft", nights=2)`, or book(room) for short.',
        "Tool: book",
        "You can book the rooms (all of them), and read a book(s).",
        "# rooms() is not needed",
        'A notebook("b") or a guest.book("b") is no tool',
    ],
)
def test_talk_about_the_plan_is_no_error(text):
    plan = '1. book("loft", 2)\n2. join()'
    assert kinds(read(f"{text}\n{plan}")) == ["step", "end"]
    assert kinds(read(f"{plan}\n{text}")) == ["step", "end"]


def test_the_error_names_the_line_and_the_tool():
    _, error = read('1. rooms()\n\nAnd then book("b").')
    assert str(error).startswith("line 3: this looks like a call to book, but no step makes it")


@pytest.mark.parametrize("form", ["numbered", "json", "trace", "nested"])
def test_a_list_or_an_object_in_a_json_string_is_decoded(form):
    stay = {"nights": 1, "extras": '["cot"]'}
    args = {"room": '["a"]', "guests": '["Ida"]', "stay": json.dumps(stay)}
    line = "book(room={room}, guests={guests}, stay={stay})".format(
        **{name: json.dumps(value) for name, value in args.items()}
    )
    text = {
        "json": json.dumps({"name": "book", "arguments": args}),
        "trace": f"[TOOL_START:book] {json.dumps(args)} [TOOL_END]",
        "nested": f"1. finish({line})",
    }.get(form, f"1. {line}")
    assert read(text)[0].args == {
        "room": lit('["a"]'),
        "guests": lit(["Ida"]),
        "stay": lit({"nights": 1, "extras": ["cot"]}),
    }


@pytest.mark.parametrize("text", ["Ida", '["Ida"', '{"a": 1}', "[NaN]", "[" * 300 + "]" * 300])
def test_a_string_that_is_not_the_wanted_json_is_refused(text):
    assert "must be array or null" in cause(*read(f'1. book("a", guests={json.dumps(text)})'))


@pytest.mark.parametrize("rule", [{}, {"type": ["array", "string"]}, {"anyOf": [TEXT, {}]}])
def test_a_string_stays_one_where_it_is_allowed(rule):
    assert calls('1. t("[1]")', catalog(tool("t", {"a": rule}))) == [("t", {"a": "[1]"})]
