"""Choosing a toolchain, on a PATH of stand-in programs."""

import pytest

from parl_executor_wasm.building import rust
from parl_schemas.errors import ParlError

ADD_TARGET = "rustup target add wasm32-unknown-unknown"


@pytest.fixture
def programs(tmp_path, monkeypatch):
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("RUSTC", raising=False)
    return folder


def write_program(path, script):
    path.write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n")
    path.chmod(0o755)


def install_rust(programs, version, *, target):
    write_program(programs / "cargo", "")
    write_program(
        programs / "rustc", f'[ "$1" = --version ] && echo rustc {version} || echo "{programs}"'
    )
    if target:
        (programs / "libstd-0.rlib").touch()


def test_the_users_rust_is_taken_if_it_has_the_target(programs):
    install_rust(programs, "1.100.0", target=True)
    write_program(programs / "micromamba", "exit 1")
    assert rust.toolchain(pytest.fail).cargo == programs / "cargo"


@pytest.mark.parametrize(
    ("version", "target", "problem"),
    [
        (None, False, "cargo is not on PATH: install rustup"),
        ("broken", False, "rustc does not run: run `rustup default stable"),
        ("1.84.1", True, "rustc 1.84 is too old: run `rustup update"),
        ("1.90.0", False, "rustc 1.90 lacks that target"),
    ],
)
def test_without_conda_the_error_says_what_to_install(programs, version, target, problem):
    if version:
        install_rust(programs, version, target=target)
    with pytest.raises(ParlError) as caught:
        rust.toolchain(pytest.fail)
    assert problem in str(caught.value)
    assert ADD_TARGET in str(caught.value)


def test_conda_installs_the_target_once_and_its_compiler_is_used(programs, tmp_path):
    install_rust(programs, "1.90.0", target=False)
    write_program(programs / "micromamba", f'echo "$@" >> "{tmp_path}/asked"; mkdir -p "$5/bin"')
    said = []
    tools = rust.toolchain(said.append)
    assert rust.toolchain(said.append) == tools
    [asked] = (tmp_path / "asked").read_text().splitlines()
    assert asked.endswith("conda-forge rust>=1.85 rust-std-wasm32-unknown-unknown")
    assert len(said) == 1
    assert tools.cargo.is_relative_to(tmp_path / "cache")
    assert tools.environment()["RUSTC"] == str(tools.cargo.with_name("rustc"))


def test_a_failed_install_gives_its_reason_and_the_other_way(programs):
    write_program(programs / "micromamba", "echo the network is down; exit 1")
    with pytest.raises(ParlError) as caught:
        rust.toolchain(print)
    assert "the network is down" in str(caught.value)
    assert ADD_TARGET in str(caught.value)
