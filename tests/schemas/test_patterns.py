"""Patterns with no backtracking, and arguments as a tool gets them."""

import random
import re
from datetime import datetime
from decimal import Decimal

import pytest
from pydantic import BaseModel

import parl
from parl_schemas.patterns import matcher
from parl_schemas.shapes import Shape, as_received


@pytest.mark.parametrize(
    "pattern",
    [r"a+1", r"^[ab]{2,}$", r"^(?=.*\d)(?!.*[(|])(?=(a|b)).{3,}$", r"^(?!aa)(a|1)+", r"^(?=a)"],
)
def test_a_pattern_matches_what_python_would(pattern):
    chance = random.Random(1)
    texts = ["".join(chance.choices("ab1(|", k=chance.randrange(6))) for _ in range(500)]
    assert list(map(matcher(pattern), texts)) == [bool(re.search(pattern, t)) for t in texts]


@pytest.mark.parametrize("pattern", [r"(a)\1", r"(?<=a)b", r"a(?=b)", r"^(?=a)a|b"])
def test_one_that_needs_backtracking_is_refused_at_the_decorator(app, pattern):
    schema = {"properties": {"text": {"type": "string", "pattern": pattern}}}
    with pytest.raises(parl.ConfigError, match="linear time"):
        app.tool(name="take", idempotent=True, parameters=schema)(lambda text: text)


class Line(BaseModel):
    count: int
    gift: bool = False


class Order(BaseModel):
    lines: list[Line] = []
    price: Decimal | None = None
    at: datetime | None = None
    code: str = ""


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ({"lines": [{"count": 5}]}, {"lines": [{"count": "05", "gift": "false"}]}, True),
        ({"lines": [{"count": 5}]}, {"lines": [{"count": 5.0}], "price": None}, True),
        ({"price": 9.5}, {"price": "9.50"}, True),
        ({"at": "2026-01-01T12:00:00Z"}, {"at": "2026-01-01T13:00:00+01:00"}, True),
        ({"code": "05"}, {"code": "5"}, False),
        ({"price": "1E+999999999"}, {"price": "1E+999999998"}, False),
        ({"price": "1" * 40}, {"price": "1" * 39 + "2"}, False),
    ],
)
def test_arguments_are_the_same_if_the_tool_would_get_the_same_values(one, other, same):
    shape = Shape.of(Order.model_json_schema())
    assert (Order(**one) == Order(**other)) is same
    assert (as_received(one, shape) == as_received(other, shape)) is same
