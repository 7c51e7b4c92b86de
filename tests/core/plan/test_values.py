"""Literals, references and what a dollar sign means in a string."""

import json

import pytest

from tests.core.plan.support import argument, cause, lit, parse, ref, third


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("(1, 2)", [1, 2]),
        ("[true, True, false, False, null, None]", [True, True, False, False, None, None]),
        ("{'a': [1, {\"b\": ()}], '$ref': 2,}", {"a": [1, {"b": []}], "$ref": 2}),
        ("[-1, +2, 1.0, .5, 1e3, 2E-2, 1_000, 0xfe]", [-1, 2, 1.0, 0.5, 1e3, 0.02, 1000, 254]),
        ("[5*60, 7/12, 7//2, 7%4, 2**10, -(1-3)]", [300, 7 / 12, 3, 3, 1024, 2]),
        pytest.param("9" * 4000, 10**4000 - 1, id="4000 digits"),
        ('""', ""),
        ('"成都 😀 ﬁ \ufffd"', "成都 😀 ﬁ \ufffd"),
        (r'"a\/b \\/ \ud83d\ude00 \u00e9\b\f\n\r\t\""', 'a/b \\/ 😀 é\b\f\n\r\t"'),
        (r"'\x41\101\U0001F600\N{BULLET}\' \d'", "AA😀•' \\d"),
        ('"\0 \\u0000 \\0"', "\0 \0 \0"),
        (r'r"\n\"\/"', r"\n\"\/"),
        ('"""a\n2. g("b")\n"""', 'a\n2. g("b")\n'),
        ("'a'\n  \"b\" 'c'", "abc"),
        ('"a\\\nb"', "ab"),
        (r'"(2+(3*4))/7 \n2. x() [TOOL_END]"', "(2+(3*4))/7 \n2. x() [TOOL_END]"),
        ('"# <think> ) <END_OF_PLAN> [TOOL_START:f]"', "# <think> ) <END_OF_PLAN> [TOOL_START:f]"),
    ],
)
def test_literals_are_exact(text, value):
    # Through JSON, as == takes 1, 1.0 and True for the same.
    assert json.dumps(argument(text)) == json.dumps(lit(value))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        *(
            (text, "NaN or infinity")
            for text in ("NaN", "-Infinity", "1e999", "1e308*10", "9.**999")
        ),
        *((text, "lone surrogate") for text in (r'"\ud83d"', r'"\ude00\ud83d"', '"\ud83d"')),
        *((text, "4000 digits") for text in ("10**4000", "9**9**9", "10**3999*10")),
        pytest.param("1" + "0" * 4000, "4000 digits", id="4001 digits"),
        pytest.param("0x" + "f" * 4000, "4000 digits", id="long hex"),
        ('b"a"', "bytes"),
        ("{1, 2}", "set"),
        ("{1: 2}", "plain strings"),
        ('{"$1": 2}', "plain strings"),
        ("1/0", "divides by zero"),
        ("(-1)**.5", "complex"),
        ("1<<2", "operator"),
        ('"a"*9', "constant numbers"),
        *((text, "is not a number") for text in ("1j", "007", "2024-11-15", "1.2.3")),
        (r'"C:\users"', "not a valid escape"),
        ('f"{$1}"', "f-strings"),
        ("Oslo", "put text in quotes"),
        ("“Oslo”", "straight quotes"),
    ],
)
def test_a_value_that_cannot_be_carried_exactly_is_an_error(text, words):
    assert words in cause(third(f"f({text})"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((text, ref(1)) for text in ("$1", "${1}", '"$1"', '"${1}"')),
        *((text, ref(1, "a")) for text in ("${1.a}", "${1}.a", '"$1.a"', '"${1.a}"', '"${1}.a"')),
        ("$1.a[0].b", ref(1, "a", 0, "b")),
        ("$1['a b'][-1][\"0\"].from.温度", ref(1, "a b", -1, "0", "from", "温度")),
        ('[0, {"k": ["$2"]}]', ["list", lit(0), ["dict", {"k": ["list", ref(2)]}]]),
        ("optional($1.a, [$2])", ["optional", ref(1, "a"), ["list", ref(2)]]),
        ("optional('$1', default=0)", ["optional", ref(1), lit(0)]),
        ("optional($1)", ["optional", ref(1), lit(None)]),
        ("len($1)", ["len", ref(1)]),
    ],
)
@pytest.mark.parametrize("name", ["f", "send"])
def test_a_whole_reference_keeps_its_type(name, text, expected):
    assert argument(text, name) == expected


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("a $1.", [lit("a "), ref(1), lit(".")]),
        ("$1.a[0], $2", [ref(1, "a", 0), lit(", "), ref(2)]),
        ("${1}${2}", [ref(1), ref(2)]),
        ("${1.name}.txt", [ref(1, "name"), lit(".txt")]),
        ("see ${1}.txt", [lit("see "), ref(1), lit(".txt")]),
        ("$$${1} or $9", [lit("$"), ref(1), lit(" or $9")]),
    ],
)
def test_references_in_longer_text_are_interpolated(text, parts):
    assert argument(f'"{text}"') == ["text", *parts]


@pytest.mark.parametrize("name", ["f", "send"])
@pytest.mark.parametrize(
    "text", ["$9", "$12", "pay $3 now", "$1.50", "$1,000", "a $2.5 b", "$", "$HOME", "$" + "1" * 50]
)
def test_money_is_text(name, text):
    assert argument(f'"{text}"', name) == lit(text)


def test_two_dollars_are_one():
    assert argument('"$$1 $${2} $$$$"', "send") == lit("$1 ${2} $$")


def test_an_unbraced_reference_in_text_is_an_error_for_a_tool_with_effects():
    assert cause(third('send(["you owe $2 now"])')) == (
        "$2 in this text may be money, and the tool has effects; "
        "write ${2} for the step's output, or $$2 for dollars"
    )
    assert third('if $1 == "a $2": send()').condition[3] == ["text", lit("a "), ref(2)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        *((text, "$9 is not an earlier step") for text in ("$9", '"${9}"', '"a ${9.b}"')),
        *((text, "$3 is this step itself") for text in ("$3", '"$3"', '"$3.a"')),
        ("$item", "$item is neither"),
        ('"${HOME}"', "write $$ for a dollar sign"),
        ('"${1"', "can't be read"),
        ("$1a", "not a reference"),
        ("$1[0:2]", "an index must be"),
    ],
)
def test_bad_references(text, words):
    assert words in cause(third(f"f({text})"))


def test_steps_of_one_shape_share_no_values():
    first, second = parse("1. f([], {})\n2. f([], {})\n")
    first.args["a"][1].append(1)
    assert second.args == {"a": lit([]), "b": lit({})}
