"""The executor in CONTRIBUTING.md, as a package of its own with its one registration."""

import re
import tomllib

import pytest

from tests.cli.shell import Shell
from tests.harness.fleet import ROOT

PLAN = "1. double(21)"
TABLE = """
[sql.double]
database = ":memory:"
query = "select 2 * :n"
parameters = { type = "object", properties = { n = { type = "integer" } } }
idempotent = true
"""


@pytest.fixture
def env(tmp_path):
    """A project with a SQL tool, and the environment in which the package is installed."""
    manual = (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8")
    blocks = dict(re.findall(r"```(python|toml)\n(.*?)```", manual, re.DOTALL))
    ((group, points),) = tomllib.loads(blocks["toml"])["project"]["entry-points"].items()
    metadata = tmp_path / "site" / "parl_executor_sql-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "entry_points.txt").write_text(f"[{group}]\nsql = {points['sql']}\n")
    (tmp_path / "site" / "parl_executor_sql.py").write_text(blocks["python"])
    (tmp_path / "parl.toml").write_text(TABLE)
    return {"PYTHONPATH": str(tmp_path / "site")}


def test_a_registered_kind_runs_embedded(local, env):
    assert local.exec(PLAN, "--json", app="", env=env).json()["answer"] == [[42]]


def test_a_registered_kind_is_served_to_a_fleet_that_lacks_its_package(remote, env, tmp_path):
    with Shell(tmp_path, **remote.settings) as shell:
        shell.parl("serve", "executor-sql", env=env).prints("executor-sql ready")
        assert remote.exec(PLAN, "--json").json()["answer"] == [[42]]


def test_a_kind_that_is_not_registered_is_refused(local, env):
    assert local.exec(PLAN).error().startswith("parl.toml: sql is not a setting")
    assert "choose from orchestrator" in local.parl("serve", "executor-sql").ends(2).err


def test_a_wrong_table_or_a_package_that_does_not_import_is_one_line(local, env, tmp_path):
    (tmp_path / "site" / "parl_executor_sql.py").write_text("import no_such_driver")
    wrong, broken = (local.exec(PLAN, app="", env=env, sql=sql) for sql in ('{"a": 1}', ""))
    assert wrong.error() == "PARL_SQL.a: Input should be a valid dictionary"
    assert broken.error().startswith("can't import parl_executor_sql:load, which loads sql tools")
