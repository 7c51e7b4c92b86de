"""A small catalog, and short ways to parse a plan and to spell what is expected."""

from pydantic import TypeAdapter

from parl_core.plan import ParserState, PlanError, PlanStep, close, feed
from parl_schemas.catalog import RULES
from parl_schemas.limits import Limits
from parl_schemas.tools import ToolProfile, ToolSpec

LIMITS = Limits()
STATE = TypeAdapter(ParserState)
TEXT = {"type": "string"}


def tool(name, properties, required=(), returns=None, effects=False, **schema):
    return ToolSpec(
        name=name,
        parameters={
            "type": "object",
            "properties": properties,
            "required": list(required),
            "additionalProperties": False,
            **schema,
        },
        returns=returns and {"type": "object", "properties": {field: {} for field in returns}},
        profile=ToolProfile(idempotent=not effects),
    )


def catalog(*specs):
    return {spec.name: spec for spec in specs}


TOOLS = catalog(
    tool("f", {"a": {}, "b": {}, "c": {}, "d": {}, "e": {}}),
    tool("g", {"a": {}}),
    tool("weather", {"city": TEXT}, ["city"], returns=["temp", "wind"]),
    tool("locate", {}, returns=["city", "country"]),
    tool("search", {"keyword": TEXT}, ["keyword"]),
    tool("route", {"from": TEXT, "in": TEXT, "after": TEXT, "max-stops": {}}),
    tool("send", {"body": {}}, effects=True),
    *(tool(name, {"a": {}}) for name in ("sea.tide", "read_q3-report.pdf", "get_tide", "天气")),
)


def parse(*chunks, tools=TOOLS, limits=LIMITS, snapshots=False, rules=RULES):
    state = ParserState(rules=rules)
    items = []
    for chunk in chunks:
        items += feed(state, chunk, tools, limits)
        if snapshots:
            state = STATE.validate_json(STATE.dump_json(state, exclude_defaults=True))
    steps = [item for item in items if isinstance(item, PlanStep)]
    return items + close(state, tools, limits, steps)


def third(text, **options):
    """The one item that a step gives when two good steps come before it."""
    _, _, item = parse(f"1. f()\n2. f()\n3. {text}\n", **options)
    return item


def argument(text, name="f"):
    item = third(f"{name}({text})")
    assert isinstance(item, PlanStep), item
    (expr,) = item.args.values()
    return expr


def cause(item):
    assert isinstance(item, PlanError), item
    return item.cause


def kinds(items):
    return [type(item).__name__.removeprefix("Plan").lower() for item in items]


def lit(value):
    return ["lit", value]


def ref(step_id, *path):
    return ["ref", step_id, list(path)]
