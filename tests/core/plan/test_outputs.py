"""References are held against output schemas, and refused only where those settle it."""

from datetime import datetime
from typing import Any

import pytest
from pydantic import BaseModel, ConfigDict, TypeAdapter

from tests.core.plan.support import TEXT, catalog, cause, kinds, parse, tool


class Guest(BaseModel):
    room: str


class Booking(BaseModel):
    suite: str
    nights: int
    guests: list[Guest]
    host: Guest | None
    notes: dict[str, Any]
    pair: tuple[int, Guest]


class Open(Guest):
    model_config = ConfigDict(extra="allow")


def returning(name, returns, **profile):
    schema = returns if isinstance(returns, dict) else TypeAdapter(returns).json_schema()
    spec = tool(name, {"room": {}})
    changed = spec.profile.model_copy(update=profile)
    return spec.model_copy(update={"returns": schema, "profile": changed})


TAKES = {
    "text": TEXT,
    "count": {"type": "integer"},
    "texts": {"type": "array", "items": TEXT},
    "guest": Guest.model_json_schema(),
    "when": TypeAdapter(datetime).json_schema(),
    "maybe": {"type": ["string", "null"]},
    "any": {},
}
TOOLS = catalog(returning("guest", Guest), returning("book", Booking), tool("use", TAKES))
START = "1. guest()\n2. book($1.room)\n3. for $g in $2.guests: guest($g.room)\n"


def fourth(step):
    """The last item of a plan that has this step after three good ones."""
    items = parse(f"{START}4. {step}\n", tools=TOOLS)
    assert kinds(items[:3]) == ["step"] * 3
    assert parse(*f"{START}4. {step}\n", tools=TOOLS, snapshots=True) == items
    return items[-1]


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("book($1.suite)", "$1 has no field suite (it has room); step 2 has that field"),
        ("book($1.rom)", "$1 has no field rom (it has room); did you mean room?"),
        ("use(any=$2.guests[0].name)", "$2.guests[0] has no field name (it has room)"),
        ("use(any=$2.host.name)", "$2.host has no field name (it has room)"),
        ("use(any=$2.pair[1].name)", "$2.pair[1] has no field name"),
        ("use(any=$1.room.name)", "$1.room is text, so it has no field name"),
        ("use(any=$1[0])", "$1 has no item 0"),
        ("use(any=$2.guests.room)", "its items have that field"),
        ("use(any=$3.room)", "$3 is a list of object values, so it has no field room; its items"),
        ("use(any=$3[0].suite)", "$3[0] has no field suite"),
        ('use("Hi ${1.name}!")', "$1 has no field name"),
        ('use(any={"a": [optional($1.name, 0)]})', "$1 has no field name"),
        ("if not $1.count > 0: use()", "$1 has no field count"),
        ("if len($2.nights) > 0: use()", "len needs text, a list or an object, and $2.nights is"),
        ("finish([$1.suite])", "step 2 has that field"),
        ("use(guest().suite)", "guest(...) has no field suite"),
        ("for $x in $1.items: use()", "$1 has no field items"),
        ("for $x in $2: use()", "for goes over a list, and $2 is an object; use $2.guests"),
        ("for $x in $1.room: use()", "$1.room is text; pass it with no for"),
        ("for $x in $2.guests: use($x.id)", "$item has no field id (it has room)"),
        ("for $x in $3: use(guest($x.room).id)", "guest(...) has no field id"),
        ("for $x in $2.guests: use($x)", "$item is an object; use a field of it"),
        (
            "use($1)",
            "the argument text of use must be text, and $1 is an object; "
            "use a field of it, such as $1.room",
        ),
        ("use($2.nights)", "must be text, and $2.nights is an integer"),
        ("use(len($3))", "must be text, and len(...) is an integer"),
        ("use(guest=$3)", "use one item, as in $3[0], or go over it with for"),
        ("use(texts=$1.room)", "must be a list of string values, and $1.room is text"),
        ("use(texts=$2.guests)", "and $2.guests is a list of object values"),
        ("use(texts=[$1.room, $1])", "an item of the argument texts of use must be text"),
        ('use(guest={"room": $2})', "room in the argument guest of use must be text"),
    ],
)
def test_what_cannot_work_is_refused_with_a_hint(step, expected):
    assert expected in cause(fourth(step))


@pytest.mark.parametrize(
    "step",
    [
        "use($1.room, $2.nights, [$2.suite], $2.host)",
        "use($3[-1].room, guest=$2.guests[0], any=$2.pair[-1].room)",
        "use($2.notes.anything[3].at.all)",
        "use(count=$1.room, when=$2.nights)",  # Pydantic reads "5", and a number as a time.
        "use(maybe=$2.host)",  # Both may be null.
        'use("Hi ${1}")',
        "for $x in $3: use(guest($x.room).room, guest=$x)",
        "for $x in $2.notes.list: use($x.name)",
    ],
)
def test_what_may_work_is_let_through(step):
    assert kinds([fourth(step)]) == ["step"]


@pytest.mark.parametrize(
    "source",
    [
        returning("s", Open),
        returning("s", dict),
        returning("s", Guest | Booking),
        returning("s", Guest | dict[str, str]),
        returning("s", Guest, fallback="book"),
        returning("s", {"type": "object", "properties": {"room": TEXT}}),
        returning("s", {"allOf": [Guest.model_json_schema()], "properties": {"suite": TEXT}}),
        returning("s", Guest.model_json_schema() | {"patternProperties": {"^s": TEXT}}),
        returning("s", Guest.model_json_schema() | {"oneOf": [{"properties": {"suite": TEXT}}]}),
        returning("s", {"$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#/$defs/a"}}}),
        returning("s", {"type": "dict"}),
    ],
)
def test_a_schema_that_leaves_doubt_settles_nothing(source):
    items = parse("1. s()\n2. use($1.suite)", tools=TOOLS | catalog(source))
    assert kinds(items) == ["step", "step"]


def test_a_tool_is_not_judged_by_another_of_its_name():
    plan, closed = "1. s()\n2. use($1.suite)\n", {"type": "object", "additionalProperties": False}
    assert kinds(parse(plan, tools=TOOLS | catalog(returning("s", Booking))))[1] == "step"
    assert kinds(parse(plan, tools=TOOLS | catalog(returning("s", closed))))[1] == "error"
