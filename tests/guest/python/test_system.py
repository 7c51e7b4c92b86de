"""Printing, time, randomness and the standard library, with no operating system beneath."""

import pytest

from parl_agent.printing import MAX_BYTES
from tests.guest.python.driver import NOW_NS, ok

DRAW = """
    import os, random, secrets, uuid
    def draw():
        return [random.random(), random.Random().random(), os.urandom(9).hex(), uuid.uuid4(),
                secrets.token_hex()]
    first = draw()
    await call_tool("t")
    return first + draw()
"""


def test_all_that_is_printed_comes_in_order_and_in_its_turn(probe):
    agent = probe.run("""
        import logging, sys
        print("é", 1, end="", flush=True)
        print("\\ud800", file=sys.stderr)
        sys.stdout.buffer.write(b"raw\\n")
        logging.warning("logged")
        await call_tool("t")
        print("later")
    """)
    assert agent.printed == "é 1\\ud800\nraw\nWARNING:root:logged\n"
    agent.answer(ok(1))
    assert agent.printed == "later\n"


def test_a_flood_of_print_is_cut_and_counted(probe):
    agent = probe.run(f"print('x' * {MAX_BYTES + 9})")
    assert agent.printed == "x" * MAX_BYTES + "\n[10 more bytes were printed in this turn]\n"


def test_every_clock_tells_the_turns_time(probe):
    agent = probe.run("""
        import datetime, time
        start = time.monotonic_ns(), time.perf_counter_ns()
        await call_tool("t")
        return [time.time_ns(), parl_clock_now(), datetime.datetime.now(), time.strftime("%F %Z"),
                time.monotonic_ns() - start[0], time.perf_counter_ns() - start[1]]
    """)
    now = NOW_NS + 10**9
    agent.answer(ok(1), now_ns=now)
    assert agent.output == [now, now, "2027-01-15T08:00:01.123456", "2027-01-15 UTC", 10**9, 10**9]


def test_randomness_follows_the_seed_and_never_repeats(probe):
    def drawn(seed):
        agent = probe.run(DRAW, seed=seed * 32)
        agent.answer(ok(1), seed=seed * 31 + "0")
        return agent.output

    assert drawn("a") == drawn("a")
    assert len({*drawn("a"), *drawn("b")}) == 20


def test_the_agents_own_seed_outlasts_a_turn(probe):
    agent = probe.run("import random; random.seed(1); await call_tool('t'); return random.random()")
    agent.answer(ok(1))
    assert agent.output == 0.13436424411240122


def test_a_replay_leaves_the_same_memory(probe):
    def memory():
        agent = probe.run(DRAW)
        return agent.memory.read(agent.store)

    assert memory() == memory()


def test_the_common_library_works(probe):
    agent = probe.run("""
        import base64, collections, csv, fractions, hashlib, heapq, hmac, html, itertools, math
        import pathlib, re, sqlite3, statistics, string, struct, textwrap, tomllib, zlib
        import urllib.parse, xml.etree.ElementTree
        from datetime import datetime
        return [
            statistics.median([1, 5, 2]),
            datetime.strptime("2 Jan 2020", "%d %b %Y"),
            urllib.parse.quote("a é"),
            "中".encode("gbk").hex(),
            xml.etree.ElementTree.fromstring("<a>b</a>").text,
            sqlite3.connect(":memory:").execute("select 1 + 1").fetchone()[0],
        ]
    """)
    assert agent.output == [2, "2020-01-02T00:00:00", "a%20%C3%A9", "d6d0", "b", 2]


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("open('notes.txt')", "FileNotFoundError"),
        ("open('notes.txt', 'w')", "FileNotFoundError"),
        ("import os; os.listdir('.')", "FileNotFoundError"),
        ("import os; os.write(1, b'x')", "OSError"),
        ("import socket; socket.socket()", "OSError"),
        ("input()", "EOFError"),
        ("import time; time.sleep(1)", "use `await sleep(seconds)`"),
        ("await asyncio.to_thread(print)", "an agent has no threads"),
        ("__import__('numpy')", "ModuleNotFoundError"),
    ],
)
def test_what_is_missing_raises_rather_than_traps(probe, code, error):
    agent = probe.run(code)
    assert agent.trap is None and error in agent.failure[1]
