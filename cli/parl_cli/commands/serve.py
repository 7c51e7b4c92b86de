"""`parl serve`: one service of a fleet."""

from typing import Annotated

import typer

from parl_cli.options import AppOption, KafkaOption, PortOption
from parl_executor.kinds import PYTHON, SHIPPED_EXECUTORS
from parl_infra.extras import needs_extra
from parl_schemas.errors import ConfigError
from parl_schemas.settings import executor_plugins, load_settings

_EXECUTORS = [f"executor-{kind}" for kind in (PYTHON, *SHIPPED_EXECUTORS)]
SERVICES = ("orchestrator", "planner", *_EXECUTORS, "gateway", "operator")
_EXTRAS = {
    "executor-mcp": ("server", "mcp"),
    "executor-wasm": ("server", "wasm"),
    "operator": ("operator",),
}


def serve(
    service: Annotated[
        str, typer.Argument(help=f"{', '.join(SERVICES)}, or executor-KIND for an added kind.")
    ],
    app: AppOption = None,
    kafka: KafkaOption = None,
    port: PortOption = None,
) -> None:
    """Run one service of a fleet. Any number of copies may run; SIGTERM drains one."""
    if service not in SERVICES:
        known = [*SERVICES, *(f"executor-{kind}" for kind in executor_plugins())]
        if service not in known:
            raise typer.BadParameter(f"choose from {', '.join(known)}", param_hint="SERVICE")
    if port is not None and service != "gateway":
        raise typer.BadParameter("only the gateway has one", param_hint="--port")
    with needs_extra(f"`parl serve {service}`", *_EXTRAS.get(service, ["server"])):
        from parl_cli.fleet_services import run_service
    settings = load_settings(app=app, kafka=kafka, gateway_port=port)
    if settings.kafka is None:
        raise ConfigError("a service needs Kafka: set PARL_KAFKA, or pass --kafka host:port")
    run_service(service, settings)
