"""What the grammar allows, the parser reads. `make test-model` tries it on llama.cpp itself."""

import random
import re

import pytest
from jsonschema import Draft202012Validator

from parl_core.plan import PlanError, PlanStep
from parl_planner.grammar import Grammar
from tests.core.plan.support import TOOLS, catalog, parse, tool
from tests.harness.data import json_schema, needs_data, rows

TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|\[(?:\\.|[^]\\])+\]|[a-z0-9-]+|[()|?*+]|\S')
LETTERS = "ab1920eE+-_ {(#'\"\\/nt"
# No grammar knows which steps exist, which keys a dict already has, or what a float can hold.
BEYOND_GRAMMARS = re.compile(r"earlier step|this step itself|twice|finite|too large|surrogate")


class Speaker:
    """Writes random sentences of a GBNF grammar."""

    def __init__(self, grammar, seed, avoid=()):
        lines = [line.split(" ::= ", 1) for line in grammar.splitlines()]
        self.rules = {name: TOKEN.findall(body) for name, body in lines}
        assert len(self.rules) == len(lines)
        assert all(re.fullmatch("[a-z0-9-]+", name) for name in self.rules)
        self.rng, self.avoid = random.Random(seed), [[name] for name in avoid]

    def say(self, tokens=("root",), depth=0):
        options = [[]]
        tokens = iter(tokens)
        for token in tokens:
            if token == "|":
                options.append([])
            elif token in "?*+":
                most = 1 if token == "?" else 2 if depth < 14 else token == "+"
                options[-1][-1:] *= self.rng.randint(token == "+", most)
            else:
                options[-1].append(self._group(tokens) if token == "(" else token)
        chosen = self.rng.choice([option for option in options if option not in self.avoid])
        return "".join(self._one(item, depth + 1) for item in chosen)

    def _group(self, tokens):
        group = []
        while (token := next(tokens)) != ")" or group.count("(") > group.count(")"):
            group.append(token)
        return group

    def _one(self, item, depth):
        if isinstance(item, list):
            return self.say(item, depth)
        if item[0] == '"':
            return re.sub(r"\\(.)", lambda found: found[1].replace("n", "\n"), item[1:-1])
        if item[0] == "[":
            return self.rng.choice(re.findall(item, LETTERS))
        return "1" if item == "count" else self.say(self.rules[item], depth)


@pytest.mark.parametrize("spelling", ["numbered", "trace"])
def test_its_sentences_are_plans(spelling):
    grammar, used = Grammar(TOOLS.values()), set()
    for seed in range(300):
        text = Speaker(grammar.trace if spelling == "trace" else grammar.numbered(2), seed).say()
        for item in parse(f"1. f()\n{text}"):
            if isinstance(item, PlanError):
                assert BEYOND_GRAMMARS.search(item.cause), (item, text)
            elif isinstance(item, PlanStep):
                used.add(item.tool)
    assert used == set(TOOLS)


@needs_data
def test_its_arguments_fit_the_schemas_of_bfcl():
    checked = 0
    for seed, row in enumerate(rows("bfcl/parallel.jsonl")):
        schema = json_schema(row["function"][0]["parameters"])
        spec = tool(row["function"][0]["name"], schema["properties"], schema["required"])
        call = Speaker(Grammar([spec]).numbered(1), seed, avoid=["source"]).say(["call"])
        (item,) = parse(f"1. {call}", tools=catalog(spec))
        if isinstance(item, PlanError):
            assert BEYOND_GRAMMARS.search(item.cause), (item, call)
        else:
            args = {name: expr[1] for name, expr in item.args.items()}
            errors = Draft202012Validator(schema).iter_errors(args)
            # One schema requires keys of an object that it gives no properties.
            assert [error for error in errors if list(error.path) != ["population"]] == []
            checked += 1
    assert checked > 180
