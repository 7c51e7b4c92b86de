"""Applies a ParlAgent that was created, updated or deleted to the fleet."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

from parl_operator import modules
from parl_operator.resource import Phase, Spec
from parl_schemas.catalog import AgentEntry
from parl_schemas.errors import ParlError, Unreachable

_TIMEOUT_S = 300  # Storing a module would wait for ever while Redis is down.


class Fleet(Protocol):
    """What the operator needs of `parl.Client`."""

    async def agents(self) -> dict[str, AgentEntry]: ...

    async def deploy(
        self,
        agent: str,
        wasm: bytes | None,
        *,
        version: str,
        weight: int,
        tools: Iterable[str] | None = None,
        limits: Mapping[str, int] | None = None,
    ) -> AgentEntry: ...

    async def undeploy(self, agent: str) -> None: ...


class Result(NamedTuple):
    phase: Phase
    message: str
    created: bool = False
    """Whether this deployment created the agent."""


async def deploy(fleet: Fleet, agent: str, namespace: str, spec: Spec) -> Result:
    is_new = agent not in await fleet.agents()
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            entry = await fleet.deploy(
                agent,
                await modules.fetch(spec.module, namespace) if spec.module else None,
                version=spec.version,
                weight=spec.weight,
                tools=spec.tools,
                limits=spec.limits.model_dump(exclude_none=True),
            )
    except (Unreachable, TimeoutError) as error:
        return Result("Pending", str(error) or "the fleet did not answer; run `parl doctor`")
    except ParlError as error:
        return Result("Failed", str(error).replace(", with --wasm", ", as module"))
    return Result("Deployed", entry.traffic, is_new)


async def withdraw(fleet: Fleet, agent: str, spec: Spec, created: bool) -> None:
    """Undeploys the agent if this resource created it. Otherwise, ends this resource's canary."""
    if (entry := (await fleet.agents()).get(agent)) is None:
        return
    async with asyncio.timeout(_TIMEOUT_S):
        if created:
            await fleet.undeploy(agent)
        elif spec.version in entry.weights and spec.version != entry.main:
            await fleet.deploy(agent, None, version=spec.version, weight=0)
