"""The declared format of a snapshot, against the working classes and the published schema."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from parl_core import snapshots
from parl_core.snapshots import dormant
from parl_core.snapshots.convert import stores
from parl_core.snapshots.stored import Snapshot
from parl_schemas.records import Admit, Submit
from tests.core.machine.driver import Driver, catalogs_of

FORMAT = Path(__file__).with_name("format.json")


def test_a_working_field_that_is_not_stored_is_refused_at_import():
    @dataclass
    class Working:
        one: int
        two: int
        forgotten: int

    with pytest.raises(TypeError, match="Stored does not store forgotten"):

        @stores(Working)
        class Stored:
            one: int
            two: int


def test_no_stored_field_has_changed_its_name_type_or_default():
    """`format.json` has the fields that have been released. Add new ones to it, and change none."""
    classes = TypeAdapter(Snapshot).json_schema()["$defs"]
    for name, released in json.loads(FORMAT.read_text()).items():
        found = classes[name]["properties"]
        for one in found.values():
            one.pop("title", None)
        assert {key: found.get(key) for key in released} == released
        assert set(classes[name].get("required", ())) <= released.keys()


def test_a_run_of_format_1_that_awaits_admission_keeps_its_limits():
    run = Driver(catalogs_of())
    run.log(Submit, plan="1. echo(1)", limits={"tool_timeout_ms": 123})
    stored = json.loads(snapshots.encode_run(run.machine.runs["default/r"]))
    del stored["run"]["limits"]
    run.machine.runs["default/r"] = snapshots.decode(json.dumps(stored).encode())
    run.log(Admit, submit=0, catalog=run.machine.catalogs.latest)
    assert run.call(1).timeout_ms == 123


def test_a_dormant_snapshot_that_was_stored_still_opens():
    """It can't once the header, or the text that it was compressed against, has changed."""
    data = bytes.fromhex(
        "010300000000000000040000000000000001000100000063787d6f9aba28c35772808a26424507b4e400a53068"
        "c1618c5c4e242b614b6bf0c034a9ad0500627728b3"
    )
    assert dormant.read_header(data) == (3, 4, dormant.Activity.AWAITING_PERSON, False, b"c")
    run = snapshots.decode_dormant(data)
    assert (run.key, run.offset, run.graph.awaiting_approval) == ("default/r", 3, {2: 2})
