"""Deploying agents, the same way on a fleet and in a data folder."""

from typing import TYPE_CHECKING

from parl_executor_wasm.deploying.deployer import Deployer, Registry

if TYPE_CHECKING:
    from parl_infra.fleet import FleetConnection

__all__ = ["Deployer", "Registry", "deploy_declared"]


async def deploy_declared(fleet: "FleetConnection") -> None:
    """For an executor that starts: deploy its project's builds that the fleet has not seen."""
    from parl_executor_wasm.deploying.fleet import FleetRegistry

    # Never one that it has seen: an old executor that restarts must not undo a deployment.
    await Deployer(FleetRegistry(fleet)).deploy_builds(again=False)
