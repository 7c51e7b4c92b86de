"""Deploying agents, the same way on a fleet and in a data folder.

`deployer` takes the steps of a deployment, and `traffic` computes the agent's next catalog entry.
The deployer reaches an engine only through the port in `registry`, which has two adapters:
`fleet` for Kafka and Redis, and `local` for SQLite.
"""

from parl_executor_wasm.deploying.deployer import Deployer
from parl_executor_wasm.deploying.registry import AgentRegistry

__all__ = ["AgentRegistry", "Deployer"]
