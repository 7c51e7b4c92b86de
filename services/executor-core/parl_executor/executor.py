"""Runs calls: the lock, then the ledger's claim, then one timed attempt."""

import asyncio
import logging
from collections.abc import Iterable

from parl_executor.leases import Locks, renewing
from parl_executor.tool import BadArguments, Tool
from parl_infra.ledger import Ledger
from parl_infra.store import Store
from parl_infra.tasks import now_ms
from parl_schemas.errors import NotApplied, PermanentError
from parl_schemas.messages import Call
from parl_schemas.records import Failure, Result, Unserved
from parl_schemas.values import BadValue, likeness, plain, printable

log = logging.getLogger("parl")


class Executor:
    def __init__(self, tools: Iterable[Tool], store: Store, ledger: Ledger) -> None:
        self.tools = {tool.spec.name: tool for tool in tools}
        self._ledger = ledger
        self._locks = Locks(store, ledger.lease_ms)

    async def run(self, call: Call) -> Result | Unserved:
        tool = self.tools.get(call.tool)
        if tool is None:  # The run pinned an older version of the app.
            return Unserved(request_id=call.request_id, tenant=call.tenant, tool=call.tool)
        run = self._write if call.ledgered else attempt
        name = tool.spec.profile.lock
        if name is None:
            return await run(tool, call)
        # The lock comes first, so that a write that queues for it can still be revoked.
        value = call.args.get(name, tool.spec.parameters["properties"][name].get("default"))
        async with self._locks.hold(f"tenant:{call.tenant}:lock:{name}:{_lock_name(value)}"):
            return await run(tool, call)

    async def _write(self, tool: Tool, call: Call) -> Result:
        ledger = self._ledger
        claim = await ledger.claim(call)
        if isinstance(claim, Result):
            return claim
        if ledger.alone:
            result = await attempt(tool, call)
        else:
            async with renewing(lambda: ledger.renew(claim), ledger.lease_ms):
                result = await attempt(tool, call)
        return await ledger.record(claim, result)


def _lock_name(value: object) -> str:
    """7, 7.0 and "7" may all reach a tool as the same value, so they are the same lock."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return likeness(str(value) if isinstance(value, int | float) else value)


async def attempt(tool: Tool, call: Call) -> Result:
    try:
        invoke = tool.bind(call)
    except BadArguments as error:
        return call.failed(Failure.ARGUMENTS, printable(f"wrong arguments: {error}"))

    started_at = now_ms()
    timeout = asyncio.timeout(call.timeout_ms / 1000)
    try:
        async with timeout:
            returned = await invoke()
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if task is not None and task.cancelling():
            raise  # The process is stopping. Any other cancellation is the tool's own failure.
        failure, cause = _classify(error, call, timeout.expired())
    else:
        try:
            output, size = plain(returned, call.max_result_bytes)
        except BadValue as error:
            failure, cause = Failure.OUTPUT, f"the result of {call.tool} {error}"
        else:
            return call.result(output=output, size=size, started_at=started_at, ended_at=now_ms())
    return call.result(
        failure=failure, error=printable(cause), started_at=started_at, ended_at=now_ms()
    )


def _classify(error: BaseException, call: Call, timed_out: bool) -> tuple[Failure, str]:
    if timed_out:
        return Failure.TIMEOUT, f"timed out after {call.timeout_ms} ms"
    cause = f"{type(error).__name__}: {error}".removesuffix(": ")
    if isinstance(error, NotApplied):
        return Failure.NOT_APPLIED, cause
    if isinstance(error, PermanentError):
        return Failure.PERMANENT, cause
    log.info("%s raised in run %s", call.tool, call.request_id, exc_info=error)
    return Failure.ERROR, cause
