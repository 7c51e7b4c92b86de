"""An agent may give an answer's schema, so checking it must not hold the machine up."""

import pytest

from parl_schemas.records import RequestOptions
from tests.core.machine.driver import start
from tests.core.machine.moves import start_agent


def error_of(answer, schema):
    return start(f"1. finish({answer})", brief=RequestOptions(output_schema=schema)).outcome.error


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
    assert "it takes too long to check" in error_of({}, schema)


def test_a_large_answer_is_checked_to_its_end():
    schema = {"items": {"anyOf": [{"const": n} for n in range(100)]}}
    assert "[200]" in error_of([99] * 200 + [100], schema)


def test_such_a_schema_fails_only_the_agents_call():
    run = start_agent()
    run.replies({"op": "ask", "id": 1, "question": "How many?", "schema": doubling("allOf", {})})
    run.hears_from(run.child().converse("1", "1", "1"))
    assert "it takes too long to check" in run.turn.event["results"][0]["error"]
    assert run.outcome.status == "RUNNING"
