"""A condition compares what the tools returned, and not its spelling in JSON."""

from datetime import date, datetime, timedelta
from decimal import Decimal

from pydantic import BaseModel

from tests.harness.hosts import embedded_only

NOON, EARLIER = '"2026-01-01T12:00:00Z"', '"2026-01-01T13:00:00+02:00"'
CASES = {
    'cents("9.00") > cents("100.00")': False,
    'cents("9.00") == cents("9.0")': True,
    'cents("9.00") < 10': True,
    'cents("0.10") == 0.1': True,
    'cents("9.00") < "100"': True,
    'cents("9.00") in [1, cents("9")]': True,
    '9 in bill("9.00").lines': True,
    'bill("9.00") == bill("9.0")': True,
    'bill("9.00").total > bill("100").lines[0]': False,
    'cents("0.00")': False,
    'not cents("0.00") or false': True,
    'cents("9") > "many"': "can't order 'many'",
    f"at({EARLIER}) < at({NOON})": True,
    f'at({NOON}) == "2026-01-01T14:00:00+02:00"': True,
    f'at({NOON}) > "2026-01-01"': True,
    f'at({NOON}) > at("2026-01-01T00:00:00")': "only one has a time zone",
    'day("2026-01-02") > "2026-01-01"': True,
    'span("PT1H") > span("PT30M")': True,
    'text("9") > text("100")': True,
    'text("007") == "7"': False,
    'anything("9.00") > anything("100.00")': "give the tool a return type",
    'anything("9.00") == 9': "give the tool a return type",
    f"anything({EARLIER}) < anything({NOON})": "give the tool a return type",
    'anything("200") > anything("100")': True,
    'anything("pear") > anything("apple")': True,
    'anything("9.00") > cents("100.00")': False,
}


class Bill(BaseModel):
    total: Decimal | None
    lines: list[Decimal]


@embedded_only
async def test_each_side_is_read_by_its_tools_output_schema(host, app):
    def same(name, kind):
        async def tool(value):
            return value

        tool.__annotations__ = {"value": kind, "return": kind}
        app.add(tool, name=name, idempotent=True)

    kinds = {"cents": Decimal, "at": datetime, "day": date, "span": timedelta, "text": str}
    for name, kind in kinds.items():
        same(name, kind)
    app.add(lambda value: value, name="anything", idempotent=True)

    @app.tool(idempotent=True)
    async def bill(cents: Decimal) -> Bill:
        return Bill(total=cents, lines=[cents])

    async with host.serve(app) as client:
        for condition, expected in CASES.items():
            step = (await client.run(plan=f'1. if {condition}: text("yes")')).steps[1]
            if isinstance(expected, bool):
                assert step.status == ("SUCCESS" if expected else "SKIPPED"), condition
            else:
                assert expected in step.error, condition
        plan = '1. for $x in ["9", "100"]: cents($x)\n2. if $1[0] < $1[1]: text("yes")'
        assert (await client.run(plan=plan)).answer == "yes"
