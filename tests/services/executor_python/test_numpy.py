"""NumPy's values in a result become plain JSON, or the error says what to do."""

from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray
from pydantic import BaseModel

from parl_schemas.values import BadValue, plain


class Box(BaseModel):
    value: Any


class Frame:
    def to_dict(self):
        return {}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([np.int64(2**62), np.float32(0.5), np.True_, np.str_("a")], [2**62, 0.5, True, "a"]),
        ({np.int64(1): np.eye(2, dtype=np.uint8)}, {"1": [[1, 0], [0, 1]]}),
        (np.array(3), 3),
        (np.array([1.5], np.longdouble), [1.5]),
        (np.array([np.int8(1), {"a": np.arange(1)}], object), [1, {"a": [0]}]),
        (np.ma.array([1, 2], mask=[False, True]), [1, None]),
        (np.array(["2030-01-02T03:04", "NaT"], "M8[ns]"), ["2030-01-02T03:04:00", None]),
        (np.datetime64("2030-01-02"), "2030-01-02"),
        (np.timedelta64(2 * 10**9, "ns"), "PT2S"),
        (
            np.array([(1, 0)], [("n", "i4"), ("at", "M8[ns]")]),
            [{"n": 1, "at": "1970-01-01T00:00:00"}],
        ),
        (Box(value=[np.int32(1), None]), {"value": [1, None]}),
    ],
)
def test_a_value_becomes_plain(value, expected):
    assert repr(plain(value, 1000)[0]) == repr(expected)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.array([np.nan], np.float32), "it holds NaN"),
        (Box(value=np.array([np.inf])), "it holds NaN"),
        (np.timedelta64(1, "M"), r"\(it holds a timedelta64 of months or years; convert"),
        ({"a": Frame()}, r"\(it holds a value of the type Frame; call its to_dict\(\)"),
        (object(), "type object; use dicts, lists"),
    ],
)
def test_what_json_cannot_carry_is_refused(value, message):
    with pytest.raises(BadValue, match=message):
        plain(value, 1000)


async def test_a_plan_uses_a_tools_numpy_values(host, app):
    @app.tool(idempotent=True)
    def scores() -> NDArray[np.int64]:
        return np.arange(3)

    @app.tool(idempotent=False)
    async def stats(values: list[int]) -> dict[str, np.float32]:
        return {"sum": np.sum(values), "all": np.all(values)}

    async with host.serve(app) as client:
        outcome = await client.run(plan="1. scores()\n2. stats($1)")
    assert outcome.answer == {"sum": 3, "all": False}, outcome.error


async def test_a_check_that_gives_numpys_false_is_unhealthy(app, call):
    @app.check
    def disk():
        return np.int64(1) > 2

    app.add(lambda: 1, name="read", idempotent=True, implicit_deps=["disk"], retries=0)
    assert "it gave false" in (await call("read()")).error
