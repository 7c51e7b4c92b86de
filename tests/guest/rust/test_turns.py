"""What a Rust agent can ask of its host, and what it makes of the results."""

import pytest

from parl_executor_wasm import binary
from parl_executor_wasm.building import rust
from parl_schemas.abi import ABI_VERSION, MANIFEST_SECTION, Manifest
from tests.guest.rust import rust_probe, rust_tool
from tests.guest.rust.driver import Instance, Program, call, called, failed, ok, script


def test_a_module_has_a_manifest_and_no_imports(probe):
    [manifest] = binary.read_custom(
        binary.read_sections(rust_probe().read_bytes()), MANIFEST_SECTION
    )
    assert Manifest.model_validate_json(manifest) == Manifest(
        abi=ABI_VERSION, sdk=f"rust {rust.sdk_version()}"
    )
    assert not probe.module.imports


def test_values_pass_through_unchanged(probe):
    values = ['北京 🧥 "\\\n\0', 2**64 - 1, -(2**63), 0.1 + 0.2, 2.2250738585072011e-308, None, {}]
    assert probe.start({"do": "echo", "values": values}).output["values"] == values


def test_a_call_goes_out_and_its_output_comes_back(probe):
    agent = probe.start(call("weather", city="Oslo"))
    assert agent.commands == [called(1, "weather", city="Oslo")]
    assert agent.answer(ok(1, {"temp": 2})) == [{"op": "finish", "output": {"temp": 2}}]


def test_a_chain_makes_one_call_a_turn(probe):
    agent = probe.start({"do": "chain", "tool": "t", "n": 3})
    for n in range(3):
        assert agent.commands == [called(n + 1, "t", n=n)]
        agent.answer(ok(n + 1, n or None))
    assert agent.output == [None, 1, 2]


def test_a_failed_call_fails_the_run_unless_it_is_handled(probe):
    assert probe.start(call("t")).answer(failed(1, "down")) == [{"op": "fail", "error": "down"}]
    agent = probe.start({"do": "try", "tool": "t"})
    agent.answer(failed(1, "down"))
    assert agent.output == "down"


def test_arguments_that_are_not_an_object_never_reach_the_host(probe):
    agent = probe.start({"do": "try", "tool": "t", "args": [1]})
    assert agent.output.startswith("the arguments of t must be a JSON object")


@pytest.mark.parametrize(
    ("output", "problem"),
    [
        ({"city": "Oslo"}, "missing field `floor`"),
        ({"city": "Oslo", "floor": 300}, 'expected u8, at `{"city": "Oslo", "floor": 300`'),
        (None, "invalid type: null"),
    ],
)
def test_an_output_of_the_wrong_type_is_an_error_that_says_where(probe, output, problem):
    agent = probe.start({"do": "typed"})
    agent.answer(ok(1, output))
    assert agent.output["kind"] == "Json"
    assert agent.output["error"].startswith("cannot read the output of place: ")
    assert problem in agent.output["error"]


def test_a_standard_error_converts(probe):
    assert probe.start({"do": "parse", "text": "x"}).error == "invalid digit found in string"


@pytest.mark.parametrize(
    ("op", "fields"),
    [
        ("ask", {"question": "why?"}),
        ("ask", {"question": "why?", "instructions": "Be brief.", "schema": {"type": "string"}}),
        ("plan", {"question": "how?"}),
        ("plan", {"question": "how?", "instructions": "Go.", "schema": {}, "tools": []}),
        ("agent", {"name": "other", "intent": {"a": 1}}),
    ],
)
def test_the_model_and_other_agents_can_be_asked(probe, op, fields):
    agent = probe.start({"do": op, **fields})
    assert agent.commands == [{"op": op, "id": 1, **fields}]
    agent.answer(ok(1, "because"))
    assert agent.output == "because"


def test_the_clock_is_the_turns(probe):
    now = 1_800_000_000_123_456_789
    intent = script({"do": "clock"}, {"do": "sleep", "ms": 5}, {"do": "clock"})
    agent = probe.start(intent, now_ns=now)
    assert agent.commands == [{"op": "sleep", "id": 1, "ms": 5}]
    agent.answer(ok(1), now_ns=now + 7)
    assert agent.output == [now, 7, now + 7]


def test_a_refused_sleep_fails_the_run(probe):
    agent = probe.start({"do": "sleep", "ms": 5})
    agent.answer(failed(1, "too long"))
    assert agent.error == "cannot sleep 5 ms: too long"


def test_the_run_is_known_in_later_turns(probe):
    agent = probe.start(script(call("t"), {"do": "whoami"}))
    agent.answer(ok(1))
    assert agent.output[1] == ["r1", "acme"]


def test_random_numbers_follow_the_seeds(probe):
    def draws(first, second):
        agent = probe.start(script({"do": "random"}, call("t"), {"do": "random"}), seed=first * 32)
        agent.answer(ok(1), seed=second * 32)
        return agent.output[::2]

    assert draws("a", "b") == draws("a", "b")
    assert len({*draws("a", "b"), *draws("a", "c"), *draws("0", "0")}) == 5


def test_random_values_fill_their_ranges(probe):
    drawn = probe.start({"do": "draw"}).output
    assert set(drawn["dice"]) == set(range(6))
    assert 0 <= min(drawn["fractions"]) < 0.1 < 0.9 < max(drawn["fractions"]) < 1
    assert any(drawn["bytes"][8:])


def test_a_turns_printing_is_one_command_and_is_sent_once(probe):
    agent = probe.start(script({"do": "log", "text": "a"}, {"do": "log", "text": "b"}, call("t")))
    assert agent.commands == [{"op": "log", "text": "a\nb\n"}, called(1, "t")]
    assert [command["op"] for command in agent.answer(ok(1))] == ["finish"]


def test_unknown_fields_and_results_are_ignored(probe):
    agent = probe.start(call("t"), later={"a": 1})
    assert agent.answer(ok(99)) == []
    agent.answer({**ok(1, "done"), "later": 1})
    assert agent.output == "done"


@pytest.mark.parametrize("event", [b"{", b"\xff", b'{"turn": 0, "now_ns": 0, "seed": "zz"}'])
def test_an_unreadable_event_fails_the_run(probe, event):
    agent = Instance(probe)
    agent.send_bytes(event)
    assert agent.error.startswith("cannot read the host's event")


def test_an_agent_that_nothing_can_wake_fails(probe):
    assert "no call, question or sleep under way" in probe.start({"do": "hang"}).error


def test_memory_alone_carries_a_run_to_another_instance(probe):
    first = probe.start(script({"do": "fan", "tool": "t", "n": 2}, {"do": "random"}))
    first.answer(ok(2, "b"))
    second = Instance(probe)
    second.memory.grow(
        second.store, first.memory.size(first.store) - second.memory.size(second.store)
    )
    second.memory.write(second.store, first.memory.read(first.store), 0)
    second.turn = first.turn
    assert second.answer(ok(1, "a")) == first.answer(ok(1, "a"))
    assert second.output[0] == ["a", "b"]


def test_turns_leak_no_memory(probe):
    agent = probe.start(call("t"))
    sizes = set()
    for _ in range(100):
        agent.answer(ok(99, "x" * 50_000))
        sizes.add(agent.memory.size(agent.store))
    assert max(sizes) - min(sizes) <= 1


def test_a_tool_ends_in_its_first_turn():
    tool = Program(rust_tool())
    assert tool.start({"text": "a b c"}).commands == [{"op": "finish", "output": {"words": 3}}]
    assert tool.start({"text": " "}).error == "there are no words to count"
    assert tool.start({}).error == "cannot read the arguments: missing field `text`"
