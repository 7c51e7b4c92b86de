"""What a Rust agent says after a trap."""

import pytest
from wasmtime import TrapCode

from tests.guest.rust.driver import MEMORY_BYTES, Instance, call, ok, script


@pytest.mark.parametrize(
    ("intent", "cause", "words"),
    [
        ({"do": "panic"}, "panic", "panicked at src/lib.rs:"),
        ({"do": "bomb"}, "memory", "out of memory: cannot allocate"),
        ({"do": "hold", "bytes": MEMORY_BYTES}, "memory", f"allocate {MEMORY_BYTES} bytes"),
        ({"do": "big", "bytes": 3 << 30}, "memory", "2 GiB or more"),
        ({"do": "recurse"}, "stack", "stack overflow"),
        ({"do": "recurse_on_zeros"}, "stack", "stack overflow"),
    ],
)
def test_a_trap_is_explained_after_the_turns_log(probe, intent, cause, words):
    old, new = {"do": "log", "text": "sent before"}, {"do": "log", "text": "so far"}
    agent = probe.start(script(old, call("t"), new, intent))
    log, fail = agent.answer(ok(1))
    assert agent.trap is not None
    assert log == {"op": "log", "text": "so far\n"}
    assert fail["cause"] == cause
    assert words in fail["error"]


def test_an_event_too_large_for_memory_is_out_of_memory(probe):
    agent = Instance(probe)
    [fail] = agent.send_bytes(b" " * MEMORY_BYTES)
    assert fail["cause"] == "memory"


@pytest.mark.parametrize(
    ("name", "trap"), [("loop", TrapCode.OUT_OF_FUEL), ("abort", TrapCode.UNREACHABLE)]
)
def test_no_cause_is_made_up_for_another_trap(probe, name, trap):
    agent = probe.start(script({"do": "log", "text": "so far"}, {"do": name}))
    assert agent.trap == trap
    assert agent.commands == [{"op": "log", "text": "so far\n"}]


@pytest.mark.parametrize("text", ['"\\\n', "\0", "🧥é"])
def test_long_last_words_keep_the_logs_end_and_the_panics_start(probe, text):
    lines = [{"do": "log", "text": f"{text * 500}{n}"} for n in range(30)]
    log, fail = probe.start(script(*lines, {"do": "panic", "text": f"why{text * 9000}"})).commands
    assert log["text"].endswith(f"{text * 500}29\n")
    assert "".join(line["text"] + "\n" for line in lines).endswith(log["text"])
    assert f": why{text * 100}" in fail["error"]
