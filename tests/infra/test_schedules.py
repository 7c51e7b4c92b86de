"""When a schedule ticks, in its time zone and across changes of the clocks."""

from datetime import datetime

import pytest

from parl import ConfigError
from parl_infra.schedules import Schedule


def ms(text):
    return int(datetime.fromisoformat(text).timestamp() * 1000)


def ticks(schedule, start, count):
    at, found = ms(start), []
    for _ in range(count):
        at = schedule.next_tick(at)
        found.append(datetime.fromtimestamp(at / 1000, schedule.zone).strftime("%d %H:%M%z"))
    return found


@pytest.mark.parametrize(
    ("line", "start", "expected"),
    [
        ("0 9 * * *", "2027-03-27T00:00Z", ["27 09:00+0100", "28 09:00+0200"]),
        ("30 2 * * *", "2027-03-27T12:00Z", ["28 03:00+0200", "29 02:30+0200"]),
        ("30 2 * * *", "2027-10-30T12:00Z", ["31 02:30+0200", "01 02:30+0100"]),
        ("30 2 * * *", "2027-10-31T02:10+01:00", ["01 02:30+0100"]),
        ("30 * * * *", "2027-10-31T00:00Z", ["31 02:30+0200", "31 02:30+0100", "31 03:30+0100"]),
        ("0 9 * * mon-fri", "2027-01-01T12:00Z", ["04 09:00+0100"]),
        (" @daily", "2027-01-01T12:00Z", ["02 00:00+0100"]),
        ("Every 30 m", "2027-03-28T00:10Z", ["28 01:30+0100", "28 03:00+0200"]),
    ],
)
def test_ticks_in_oslo(line, start, expected):
    assert ticks(Schedule(line, "Europe/Oslo"), start, len(expected)) == expected


@pytest.mark.parametrize("line", ["30 2 * * *", "*/20 * * * *", "0,30 2 * * *", "every 10m"])
@pytest.mark.parametrize("start", ["2027-03-27T23:00Z", "2027-10-30T23:00Z"])
def test_the_latest_tick_is_one_that_a_process_that_never_stopped_would_have_had(line, start):
    schedule, since = Schedule(line, "Europe/Oslo"), ms(start)
    all_ticks = [schedule.next_tick(since)]
    for now in range(since, since + 4 * 3_600_000, 300_000):
        while all_ticks[-1] <= now:
            all_ticks.append(schedule.next_tick(all_ticks[-1]))
        assert schedule.latest_tick(since, now) == max(all_ticks[:-1], default=None)


def test_a_downtime_of_decades_gives_its_last_tick():
    now = ms("2027-06-01T10:00:30Z")
    assert Schedule("* * * * *").latest_tick(0, now) == now - 30_000
    assert Schedule("0 0 29 2 *").latest_tick(0, now) == ms("2024-02-29T00:00Z")


@pytest.mark.parametrize(
    ("line", "zone", "cause"),
    [
        ("every 0s", None, "five fields"),
        ("* * * * * *", None, "five fields"),
        (30, None, "five fields"),
        ("61 * * * *", None, "Bad minute"),
        ("0 0 30 2 *", None, "Bad day-of-month"),
        ("0 9 * * *", "Oslo", "no time zone 'Oslo'"),
        ("0 9 * * *", "../x", "no time zone"),
        ("every 1d", "Europe/Oslo", "write it as a cron line"),
    ],
)
def test_a_wrong_schedule_is_refused(line, zone, cause):
    with pytest.raises(ConfigError, match=cause):
        Schedule(line, zone)
