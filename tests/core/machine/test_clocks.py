"""What the machine asks its host to time."""

from parl_core.machine import Machine
from parl_core.machine.commands import SetTimer
from parl_schemas.catalog import AppEntry, Catalogs
from parl_schemas.limits import Limits
from parl_schemas.records import Decision, Result, Submit
from parl_schemas.tools import ToolProfile, ToolSpec


def test_a_run_that_only_waits_for_a_person_sleeps_until_the_approval_expires():
    tools = [
        ToolSpec(name="look", parameters={}, profile=ToolProfile(idempotent=True)),
        ToolSpec(name="pay", parameters={}, profile=ToolProfile(idempotent=False, approval=True)),
    ]
    catalogs, limits = Catalogs(), Limits()
    catalogs.add("shop", AppEntry(app="shop", tools=tools))
    machine, check_ms = Machine(catalogs), limits.unserved_timeout_ms // 2
    log = [
        Submit(request_id="r", plan="1. look()\n2. pay()", catalog="shop"),
        Result(request_id="r", call="1", attempt=1),
        Decision(request_id="r", step=2, approve=True),
    ]
    wakes = [
        [command.at for command in machine.apply(record, offset, 1000) if type(command) is SetTimer]
        for offset, record in enumerate(log)
    ]
    assert wakes == [[1000 + check_ms], [1000 + limits.approval_timeout_ms], [1000 + check_ms]]
