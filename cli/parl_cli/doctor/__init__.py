"""The checks of `parl doctor`. They make no topic, and call no tool but the health checks."""

from collections.abc import Callable

from parl.app import App
from parl_cli.doctor.findings import Finding, Level, findings_of
from parl_cli.doctor.project import Project, model
from parl_schemas.settings import Settings

__all__ = ["Level", "examine"]


async def examine(
    settings: Settings, embedded: bool, find_app: Callable[[], App] | None
) -> list[Finding]:
    project = Project(settings, find_app)
    of_tools = await findings_of("tools", project.tools(embedded))
    if embedded:
        found = await findings_of("data", project.data())
    else:
        from parl_cli.doctor.fleet import examine_fleet

        found = await examine_fleet(settings, project.names)
    return found + await findings_of("model", model(settings)) + of_tools
