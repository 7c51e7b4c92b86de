"""An agent's schema is checked outside the sandbox, so it must not hold the machine up."""

import pytest

from parl_core.machine import answers
from tests.system.agents.intents import do


def doubling(word, first, **more):
    levels = {f"d{n}": {word: [{"$ref": f"#/$defs/d{n - 1}"}] * 2} | more for n in range(1, 41)}
    return {"$defs": {"d0": first} | levels, "$ref": "#/$defs/d40"}


def nested(depth):
    return {"allOf": [nested(depth - 1)], "unevaluatedProperties": False} if depth else {}


@pytest.mark.parametrize(
    "schema",
    [
        doubling("allOf", {}),
        doubling("allOf", True),
        doubling("anyOf", False),
        doubling("oneOf", {}),
        doubling("allOf", {}, **{"$schema": "http://json-schema.org/draft-07/schema#"}),
        {"unevaluatedProperties": False} | doubling("allOf", {}),
        nested(30),
    ],
)
def test_a_schema_that_doubles_the_work_at_each_level_is_given_up(schema):
    (problem,) = answers.problems({}, schema)
    assert "it takes too long to check" in problem


def test_a_large_answer_is_checked_to_its_end():
    schema = {"items": {"anyOf": [{"const": n} for n in range(100)]}}
    (problem,) = answers.problems([99] * 200 + [100], schema)
    assert "[200]" in problem


async def test_such_a_schema_fails_only_its_call(engine):
    for _ in range(3):
        engine.model.says("1")
    outcome = await engine.run(do("ask", question="How many?", schema=doubling("allOf", {})))
    assert outcome.status == "FAILED"
    assert "it takes too long to check" in outcome.error
