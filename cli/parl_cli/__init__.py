"""The `parl` command.

This file lists the commands, and `commands/` defines them. They share `options` (flags, and
importing the user's app), `location` (where existing runs are), and `reports` and `output` (what is
printed, and where). The larger commands have modules of their own, imported only on use:

- `parl serve`: `fleet_services`
- `parl run`: `gateway_process`, with `debug`
- `parl mcp`: `mcp_server/`
- `parl up`: `supervisor`
- `parl doctor`: `doctor/`

`lifecycle` has the signals, readiness and probes of the first three.
"""

import logging
import sys
from io import TextIOWrapper

import typer

from parl import display
from parl_cli.commands import agents, ask, doctor, fleet, gateway, people, projects, runs, serve, up
from parl_schemas.errors import ParlError

cli = typer.Typer(
    help="Runs an AI agent's tool calls as a streamed, durable graph.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


cli.command()(projects.init)
cli.command()(projects.build)
cli.command()(projects.prepare)
cli.command()(agents.deploy)
cli.command()(agents.rollback)
cli.command()(agents.undeploy)
cli.command()(agents.agents)
cli.command("exec")(ask.execute)
cli.command()(ask.ask)
cli.command()(gateway.run)
cli.command()(gateway.mcp)
cli.command()(up.up)
cli.command()(serve.serve)
cli.command()(fleet.retire)
cli.command()(fleet.grow)
cli.command()(gateway.token)
cli.command()(doctor.doctor)
cli.command()(runs.runs)
cli.command()(runs.show)
cli.command()(runs.thread)
cli.command()(people.approve)
cli.command()(people.deny)
cli.command()(people.respond)
cli.command()(people.send)
cli.command()(people.cancel)
cli.command()(people.settle)
cli.command()(runs.replay)
cli.command()(runs.forget)
cli.command()(projects.version)


def main() -> None:
    logging.basicConfig(format="%(levelname)s %(name)s: %(message)s")
    # aiokafka leaks a connection that is cancelled as it opens, as when a command fails at once,
    # and asyncio's warning of that would bury the command's own error.
    logging.getLogger("asyncio").addFilter(
        lambda record: not record.getMessage().startswith("Unclosed AIOKafkaConnection")
    )
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every locale has every character.
    try:
        cli(prog_name="parl")
    except ParlError as error:
        display.print_error(str(error))
        sys.exit(1)
