"""The breaker by itself, on a clock that the test moves."""

import random
from unittest.mock import Mock

import pytest

from parl_executor.limits.breaker import Breaker


def failures_to_open(breaker, run=""):
    return next(count for count in range(1, 1000) if breaker.observe(True, run))


@pytest.mark.parametrize(("rate", "count"), [(0, 5), (0.02, 6), (None, 10), (0.5, 43)])
def test_the_flakier_a_tool_is_said_to_be_the_more_failures_it_takes(rate, count):
    assert failures_to_open(Breaker(rate, 1000)) == count


@pytest.mark.parametrize("rate", [0.02, 0.1, 0.5])
def test_failures_at_the_declared_rate_never_open_it(rate):
    breaker, chance = Breaker(rate, 1000), random.Random(1).random
    assert not any(breaker.observe(chance() < rate) for _ in range(50_000))


def test_the_observed_rate_takes_over():
    breaker = Breaker(0.5, 1000)
    for _ in range(3000):
        breaker.observe(False)
    assert failures_to_open(breaker) == 5


def test_one_runs_failures_count_for_less():
    assert failures_to_open(Breaker(0.02, 1000), "run") > 3 * failures_to_open(Breaker(0.02, 1000))


def test_only_a_probe_closes_it_and_a_failed_one_starts_the_wait_again(monkeypatch):
    now = [0]
    monkeypatch.setattr("parl_executor.limits.breaker.time", Mock(monotonic=lambda: now[0]))
    breaker = Breaker(0.02, 1000)
    failures_to_open(breaker)
    breaker.observe(False)  # A request from before it opened.
    assert (breaker.is_open, breaker.wait_ms) == (True, 1000)
    now[0] = 1
    assert breaker.wait_ms == 0
    breaker.probed(failed=True)
    assert (breaker.is_open, breaker.wait_ms) == (True, 1000)
    breaker.probed(failed=False)
    assert not breaker.is_open
