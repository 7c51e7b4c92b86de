"""A missing or old program is explained, and an install is whole or absent."""

from dataclasses import replace
from pathlib import Path

import pytest

from parl_infra.programs import cache
from parl_infra.programs.install import JAVA, MAVEN, REDIS, Program
from parl_schemas.errors import ParlError


@pytest.fixture(autouse=True)
def bare_machine(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.mark.parametrize("program", [JAVA, MAVEN, REDIS], ids=lambda program: program.title)
def test_a_missing_program_names_its_package(program: Program) -> None:
    with pytest.raises(ParlError, match=f"not on PATH: `apt-get install {program.apt}`"):
        replace(program, folders=()).require()


@pytest.mark.parametrize(
    ("program", "banner"),
    [
        (JAVA, 'java version "1.8.0_402"'),
        (JAVA, 'openjdk version "11.0.22" 2024-01-16'),
        (REDIS, "Redis server v=6.0.16 sha=00000000:0"),
    ],
)
def test_an_old_program_is_refused(tmp_path: Path, program: Program, banner: str) -> None:
    path = tmp_path / program.binary
    path.write_text(f"#!/bin/sh\necho '{banner}'\n")
    path.chmod(0o755)
    with pytest.raises(ParlError, match=f"{program.minimum} or newer is needed.*too old"):
        replace(program, folders=()).require()


def test_an_interrupted_install_starts_over_and_a_whole_one_is_kept() -> None:
    def interrupted(folder: Path) -> None:
        (folder / "half").mkdir(parents=True)
        raise ParlError("no network")

    with pytest.raises(ParlError):
        cache.install("thing", interrupted)
    assert cache.cached("thing") is None
    folder = cache.install("thing", Path.mkdir)
    assert not (folder / "half").exists()
    assert cache.install("thing", interrupted) == folder
