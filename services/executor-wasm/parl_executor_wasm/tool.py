"""A module as a plain tool. Each attempt has a new instance, which must finish in one turn."""

import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from hashlib import blake2b

from pydantic_core import to_json

from parl_executor.declaring.schemas import Validator
from parl_executor.tool import Tool
from parl_executor_wasm import steps
from parl_executor_wasm.compiler import CompiledModule
from parl_executor_wasm.runner import Runner
from parl_schemas.abi import AgentCommand, Fault, Finish, Log
from parl_schemas.agents import Bounds
from parl_schemas.errors import PermanentError
from parl_schemas.messages import Call
from parl_schemas.tools import ToolSpec
from parl_schemas.values import printable

log = logging.getLogger("parl")


class WasmTool(Tool):
    def __init__(
        self, spec: ToolSpec, where: str, compiled: CompiledModule, bounds: Bounds, runner: Runner
    ) -> None:
        self.spec, self.where = spec, where
        self._compiled, self._bounds, self._runner = compiled, bounds, runner
        self._validator = Validator(spec.parameters)

    def bind(self, call: Call) -> Callable[[], Awaitable[object]]:
        return partial(self._run, call, self._validator.check(call.args))

    async def _run(self, call: Call, args: object) -> object:
        event = {
            "turn": 0,
            "now_ns": time.time_ns(),
            "seed": blake2b(call.idempotency_key.encode(), digest_size=16).hexdigest(),
            "request_id": call.request_id,
            "tenant": call.tenant,
            "intent": args,
        }
        try:
            commands = await self._step(to_json(event))
            for command in commands:
                if type(command) is Finish:
                    _log(call, commands)
                    return command.output
            reason = "it did not finish in one step; only an agent may call tools, ask or sleep"
            raise steps.GuestFault(Fault.OUTPUT, reason, commands)
        except steps.GuestFault as failed:
            failed.count()
            _log(call, failed.logs)
            # A module reaches nothing outside itself, so another attempt would end the same way.
            raise PermanentError(failed.error) from None

    async def _step(self, event: bytes) -> list[AgentCommand]:
        instance = await steps.start(self._runner, self._compiled, self._bounds)
        try:
            return (await steps.step(self._runner, instance, event, self._bounds)).commands
        finally:
            self._runner.discard(instance.close, instance.memory_bytes)


def _log(call: Call, commands: list[AgentCommand]) -> None:
    if text := "".join([command.text for command in commands if type(command) is Log]).rstrip():
        log.info("%s printed, in run %s: %s", call.tool, call.request_id, printable(text, 16_000))
