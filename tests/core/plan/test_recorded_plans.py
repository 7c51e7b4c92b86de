"""96 plans that two small models wrote. A separate reading with `ast` says what each one means."""

import ast
import re

from parl_core.plan import PlanError, PlanStep
from tests.core.plan.support import catalog, lit, parse, ref, tool
from tests.harness.data import needs_data, rows

pytestmark = needs_data

PARAMETERS = {
    "get_weather": ["city"],
    "get_stock": ["symbol"],
    "compare": ["a", "b"],
    "translate": ["text", "language"],
    "send_email": ["to", "body"],
    "search": ["query"],
}
TOOLS = catalog(
    *(
        tool(name, {key: {} for key in keys}, keys, effects=name == "send_email")
        for name, keys in PARAMETERS.items()
    )
)
# By the row's place in the file: the line that is wrong, and words of the cause.
FAULTS = {
    **dict.fromkeys([6, 30], (2, "$2 is this step itself")),
    **dict.fromkeys([10, 34, 58, 82], (2, "$35 is not an earlier step")),
    **dict.fromkeys([11, 35, 83], (2, "$500 is not an earlier step")),
    31: (2, "=="),
    33: (3, "send_email has no parameter subject"),
    49: (3, "$1 is not an earlier step"),
    51: (8, "goes on after its end"),
    52: (3, "translate needs the argument language"),
    55: (8, "goes on after its end"),
    59: (2, "a step is exactly one call"),
    76: (2, "translate needs the argument language"),
}


def meaning(text):
    def value(node):
        return ref(int(node.id[1:])) if isinstance(node, ast.Name) else lit(node.value)

    steps = []
    for line in text.partition("join()")[0].splitlines():
        number, _, code = line.partition(". ")
        for node in ast.parse(re.sub(r"\$(\d)", r"_\1", code)).body:
            condition = None
            if isinstance(node, ast.If):
                op = {ast.Gt: ">", ast.Lt: "<"}[type(node.test.ops[0])]
                condition = ["compare", op, value(node.test.left), value(*node.test.comparators)]
                (node,) = node.body
            call, name = node.value, node.value.func.id
            args = dict(zip(PARAMETERS[name], map(value, call.args), strict=False))
            args |= {keyword.arg: value(keyword.value) for keyword in call.keywords}
            steps.append(PlanStep(*[int(number)] * 3, name, args, condition))
    return steps


def test_each_parses_to_what_it_says_or_names_its_fault():
    outputs = [row["output"] for row in rows("model-output/model_plans.jsonl")]
    assert len(outputs) == 96
    for index, text in enumerate(outputs):
        items = parse(text, tools=TOOLS)
        assert parse(*text, tools=TOOLS) == items
        errors = [item for item in items if isinstance(item, PlanError)]
        if index in FAULTS:
            line, words = FAULTS[index]
            assert errors[0].line == line and words in errors[0].cause, (index, errors)
        else:
            assert not errors, index
            assert [item for item in items if isinstance(item, PlanStep)] == meaning(text), index
