"""The lines of `parl run --debug`."""

from parl_cli.debug import EventPrinter
from parl_schemas.outcomes import Event


def lines(capsys, *events, key="default/r"):
    debug = EventPrinter()
    for seq, (at, fields) in enumerate(events):
        debug.print_events(key, [Event(seq=seq, at=at, **fields)])
    return capsys.readouterr().out.splitlines()


def step(status, attempt=0, **more):
    return {"kind": "step", "step": 1, "tool": "price", "status": status, "attempt": attempt} | more


def test_a_step_is_shown_with_its_time_its_retries_and_the_agents_memory(capsys):
    assert lines(
        capsys,
        (100, {"kind": "turn", "turn": 0, "memory_bytes": 3 << 19, "took_us": 250}),
        (100, step("NOT_STARTED")),
        (101, step("RUNNING", 1)),
        (120, step("RUNNING", 2, text="the line\ndropped")),
        (131, step("SUCCESS", 2)),
        (132, {"kind": "end", "status": "SUCCESS"}),
    ) == [
        "r      0 ms  turn 0 in 0.25 ms, memory 1.5 MB",
        "r      1 ms  step 1 price started",
        "r     20 ms  step 1 price retry 1: the line dropped",
        "r     31 ms  step 1 price SUCCESS in 30 ms, 1 retry, memory 1.5 MB",
        "r     32 ms  run SUCCESS",
    ]


def test_what_an_agent_prints_is_text_and_cannot_pass_for_the_engines_lines(capsys):
    log = {"kind": "log", "text": "\x1b[2J[red]hi\nshop is ready\n"}
    assert lines(capsys, (0, log)) == [
        r"r      0 ms  | \x1b[2J[red]hi",
        "r      0 ms  | shop is ready",
    ]


def test_a_waiting_step_comes_with_the_command_that_approves_it(capsys):
    (line,) = lines(capsys, (0, step("WAITING", args={"cents": 450})), key="acme/a b")
    assert line.endswith("""{"cents": 450} waits for: parl approve 'a b' 1 --tenant=acme""")


def test_a_resumed_runs_step_ends_without_having_been_seen_to_start(capsys):
    assert lines(capsys, (0, step("FAILED", 3, text="no stock"))) == [
        "r      0 ms  step 1 price FAILED: no stock"
    ]
