"""Dividing a limit among executors."""

import random

import pytest

from parl_executor.limits.shares import Share, auto_size, divide


def shares(**given):
    return {name: Share(*values, until=0) for name, values in given.items()}


def test_a_modest_want_is_met_and_the_rest_is_split_evenly():
    wants = shares(a=(0, 2, 0), b=(0, 50, 0), c=(0, 50, 0), idle=(5, 0, 0))
    assert divide(10, wants) == {"a": 2, "b": 4, "c": 4, "idle": 0}


def test_an_odd_place_stays_where_it_is():
    assert divide(3, shares(a=(1, 3, 0), b=(2, 3, 9))) == {"a": 1, "b": 2}


def test_with_too_few_places_the_longest_wait_gets_that_of_the_longest_stay():
    wants = shares(old=(1, 2, 1), new=(1, 2, 5), waiting=(0, 2, 7))
    assert divide(2, wants) == {"old": 0, "new": 1, "waiting": 1}
    assert divide(1, shares(early=(0, 1, 3), late=(0, 1, 4))) == {"early": 1, "late": 0}


def test_no_place_is_lost_or_made_up():
    draw = random.Random(1).randrange
    for _ in range(2000):
        size = draw(1, 20)
        wants = {str(n): Share(draw(5), draw(25), draw(9), 0) for n in range(draw(1, 7))}
        targets = divide(size, wants)
        assert sum(targets.values()) == min(size, sum(share.want for share in wants.values()))
        assert all(targets[name] <= wants[name].want for name in wants)


@pytest.mark.parametrize(("hosts", "size"), [("a", 32), ("aa", 32), ("ab", 64), (range(50), 1500)])
def test_auto_follows_the_cores_of_the_fleets_machines(hosts, size):
    fleet = {str(n): Share(0, 0, 0, 0, str(host), cores=10) for n, host in enumerate(hosts)}
    assert auto_size(fleet) == size
