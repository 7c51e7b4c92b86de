"""The manuals' examples run, and print what their comments say. Their links lead somewhere."""

import asyncio
import json
import re
import shlex
import subprocess
import sys
import textwrap

import pytest
from typer.main import get_command

from parl.testing import ScriptedModel
from parl_cli import cli
from parl_schemas.settings import Settings, load_settings
from tests.cli.shell import Shell
from tests.harness.fleet import PARL, ROOT, environment

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
# What the text around an example takes as given.
GIVEN = {
    "tracing.md": "import parl\napp = parl.App('shop')\n",
    "webhooks.md": "import os\nos.environ['PAGER_SECRET'] = 'whsec_c2VjcmV0'\n",
}
# Tests below run the README's examples, and those in tests/cli run the other two pages'.
APART = ("README.md", "CONTRIBUTING.md", "agents.md")


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return [code for language, code in found if language in languages]


def examples(*languages, but=()):
    return [
        pytest.param(page, code, id=f"{page.stem}-{number}")
        for page in sorted(PAGES)
        if page.name not in but
        for number, code in enumerate(blocks(page, *languages))
    ]


@pytest.mark.parametrize(("page", "code"), examples("python", but=APART))
def test_a_python_example_prints_what_it_says(page, code, tmp_path):
    program = GIVEN.get(page.name, "") + code
    out = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    said = re.findall(r"print\(.*  # (.*)", code)
    assert out.splitlines() == said or (page.name == "deployment.md" and "127.0.0.1" in out)


@pytest.mark.parametrize(("page", "code"), examples("toml", but=["CONTRIBUTING.md"]))
def test_a_toml_example_is_settings(page, code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "parl.toml").write_text(code, "utf-8")
    assert load_settings().model_fields_set


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_commands_variables_and_links_exist(page):
    text, commands = page.read_text("utf-8"), get_command(cli).commands
    shell = "\n".join(blocks(page, "sh", "console")).replace("\\\n", " ")
    lines = re.findall(
        r"(?:^|\$ |&& |-- |gateway |\w=\S+ )parl ([a-z][^&\n]*)", shell, re.MULTILINE
    )
    for name, *words in (shlex.split(line, comments=True) for line in lines):
        flags = {flag for p in commands[name].params for flag in (*p.opts, *p.secondary_opts)}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= flags
    for name in set(re.findall(r"\bPARL_([A-Z_]+)\b", text)) - {"MODLE"}:
        assert name.lower() in Settings.model_fields
    for code in blocks(page, "json"):
        json.loads(code)
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        titles = (
            re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else [""]
        )
        assert anchor in [re.sub(r"[^\w\- ]", "", t.lower()).replace(" ", "-") for t in titles], (
            path
        )
    assert not re.search(r"pip install [\"']?parl\b", text)


def test_the_quick_starts_commands_run(tmp_path):
    _, first, asking, _ = blocks(ROOT / "docs/quickstart.md", "sh")
    script = f'set -e; parl() {{ {shlex.join(PARL)} "$@"; }}\n{first}{asking.partition(chr(10))[2]}'
    with ScriptedModel("OK", '1. weather("Oslo")\n2. join()', "In Oslo.") as model:
        env = environment(model.settings)
        out = subprocess.check_output(["sh", "-c", script], cwd=tmp_path, env=env, text=True)
    assert "scripted answers" in out and out.count(": SUCCESS") == 2 and out.endswith("In Oslo.\n")


async def test_the_readmes_fragments_run(model, tmp_path, monkeypatch, capsys):
    hello, agent, client, write = blocks(ROOT / "README.md", "python")
    monkeypatch.chdir(tmp_path)
    for key, value in model.settings.items():
        monkeypatch.setenv(f"PARL_{key.upper()}", value)
    model.scripts += ['1. weather("Oslo")\n2. join()', "In Oslo."]
    exec(
        f"{hello}\nasync def main():\n{textwrap.indent(client, '    ')}    return outcome",
        names := {},
    )
    assert (await names["main"]()).answer == "In Oslo." and "weather" in capsys.readouterr().out
    exec(agent, names)
    trip = {"agent": "getaway", "intent": {"cities": ["Oslo", "Rome"]}}
    assert (await asyncio.to_thread(names["app"].run, **trip)).answer == "Booked Rome"
    exec(write, names)
    assert any(tool.spec.keyed for tool in names["app"].tools())


async def test_the_readmes_hello_world_runs_embedded_and_on_a_fleet(fleet):
    """tests/system/metrics has an app like it on a whole `parl up`, which is slow to start."""
    code = blocks(ROOT / "README.md", "python")[0]
    assert len(code.splitlines()) <= 15
    (fleet.directory / "hello.py").write_text(code)
    with Shell(fleet.directory) as shell:
        embedded = shell.python("hello.py")
        await fleet.serve("orchestrator", "executor-python", app="hello:app")
        for command in (embedded, shell.python("hello.py", **fleet.settings)):
            assert (await asyncio.to_thread(command.ends)).out == "[12, 25]\n"
    assert await fleet.read(fleet.topics.outcomes)
