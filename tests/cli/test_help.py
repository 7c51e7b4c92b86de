"""Help, the version and usage errors."""

import re
from importlib.metadata import version

from typer.main import get_command
from typer.testing import CliRunner

from parl_cli import cli
from tests.harness.fleet import ROOT

COMMANDS = get_command(cli).commands


def test_the_version_is_the_installed_one(local):
    first, *others = local.parl("version").ends().out.splitlines()
    assert first == f"parl {version('parl-runtime')}"
    parts = [re.fullmatch(r"(.*) \d[\d.]*", line)[1] for line in others]
    assert parts == ["ABI", "wasmtime", "Rust SDK", "Python SDK"]


def test_a_usage_error_exits_with_2(local):
    assert "--jsno" in local.parl("runs", "--jsno").ends(2).err


def test_the_list_of_commands_cuts_no_summary_short():
    listed = CliRunner().invoke(cli, ["--help"], terminal_width=80).output.partition("Commands:")[2]
    assert re.findall(r"^  (\w+)", listed, re.MULTILINE) == list(COMMANDS)
    assert "..." not in listed


def test_every_command_and_option_has_help_and_is_in_the_manual():
    manual = (ROOT / "docs/reference/cli.md").read_text(encoding="utf-8")
    for name, command in COMMANDS.items():
        assert CliRunner().invoke(cli, [name, "--help"]).exit_code == 0
        assert f"`parl {name}" in manual
        for parameter in command.params:
            assert parameter.help, (name, parameter.name)
            assert all(flag in manual for flag in parameter.opts if flag.startswith("--"))
