"""The checks of `parl doctor`. They make no topic, and call no tool but the health checks.

`project` checks the tools, the data folder and the model, and `fleet` the servers and services.
Each check is a generator of levels and texts, which `findings` collects.
"""

from collections.abc import Callable

from parl.app import App
from parl_cli.doctor.findings import Finding, Level, findings_of
from parl_cli.doctor.project import ProjectChecks, model
from parl_infra.extras import needs_extra
from parl_schemas.errors import ConfigError
from parl_schemas.settings import Settings

__all__ = ["Level", "examine"]


async def examine(
    settings: Settings, embedded: bool, find_app: Callable[[], App] | None
) -> list[Finding]:
    project = ProjectChecks(settings, find_app)
    tool_findings = await findings_of("tools", project.tools(embedded))
    if embedded:
        found = await findings_of("data", project.data())
    else:
        found = await _examine_fleet(settings, project.tool_names)
    return found + await findings_of("model", model(settings)) + tool_findings


async def _examine_fleet(settings: Settings, tools: list[str]) -> list[Finding]:
    try:
        with needs_extra("using a fleet", "kafka"):
            from parl_cli.doctor.fleet import examine_fleet
    except ConfigError as error:
        return [Finding(Level.FAIL, "Kafka", str(error))]
    return await examine_fleet(settings, tools)
