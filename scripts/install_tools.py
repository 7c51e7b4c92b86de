"""Install whichever programs the tests need and this machine lacks."""

import asyncio
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Lock

from parl.stack.jars import kafka_jars
from parl_executor_wasm import program_module
from parl_executor_wasm.building import rust
from parl_infra.programs.child import say
from parl_infra.programs.install import JAVA, MAVEN, REDIS_8, Program, conda
from parl_schemas.errors import ParlError

KCAT = Program("kcat", "kcat", apt="kcat", brew="kcat")
# Docker's own plug-in is this same binary. The apt package is Ubuntu's: the one named
# `docker-compose` is version 1 there and in Debian 12.
COMPOSE = Program(
    "Docker Compose",
    "docker-compose",
    apt="docker-compose-v2",
    brew="docker-compose",
    conda="docker-compose>=2",
    minimum=2,
    version_flag="version",
    folders=(
        "$HOME/.docker/cli-plugins",
        "/usr/libexec/docker/cli-plugins",
        "/usr/lib/docker/cli-plugins",
    ),
)
CHROMIUM = Program("Chromium", "chromium-headless-shell", apt="chromium-headless-shell")
PROMETHEUS = Program(
    "Prometheus", "prometheus", apt="prometheus", brew="prometheus", conda="prometheus"
)
HELM = Program("Helm", "helm", brew="helm", conda="kubernetes-helm")
KUBECTL = Program("kubectl", "kubectl", brew="kubernetes-cli", conda="kubernetes-client")
KUBE_APISERVER = Program("Kubernetes's API server", "kube-apiserver", conda="kubernetes-server")
ETCD = Program("etcd", "etcd", apt="etcd-server", brew="etcd", conda="etcd")
MINIO = Program("MinIO", "minio", brew="minio", conda="minio-server")
PYTHONS = {
    version: Program(
        f"Python {version}",
        f"python{version}",
        brew=f"python@{version}",
        conda=f"python={version}",
        minimum=3,  # So that it is run: pyenv has shims for versions that it won't start.
    )
    for version in ("3.11", "3.12", "3.13")
}
_APT = Lock()  # apt-get allows no second copy of itself.


def install_system_package(program: Program) -> None:
    """Try brew or apt-get. The caller finds out whether it worked."""
    root = [] if os.geteuid() == 0 else ["sudo"]
    if program.brew and shutil.which("brew"):
        subprocess.run(["brew", "install", program.brew])
    elif program.apt and all(map(shutil.which, [*root, "apt-get"])):
        apt = [*root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet", "--yes"]
        with _APT:
            _update(*apt)
            subprocess.run([*apt, "install", "--no-install-recommends", program.apt])


@cache
def _update(*apt: str) -> None:
    subprocess.run([*apt, "update"])


def ensure(program: Program) -> None:
    if program.find():
        return
    # The cache needs no root and starts no system service. But only the system's Java trusts
    # the system's certificates, which Maven needs behind a proxy.
    if program.conda and conda() and program is not JAVA:
        try:
            program.require()
            return
        except ParlError as error:
            print(error, file=sys.stderr)
    install_system_package(program)
    program.require()


def install(*programs: Program) -> None:
    for program in programs:
        ensure(program)


def install_kafka() -> None:
    install(JAVA, MAVEN)
    kafka_jars()


def main() -> None:
    with ThreadPoolExecutor() as pool:
        jobs = [
            pool.submit(install_kafka),
            pool.submit(install, KCAT, CHROMIUM),
            pool.submit(install, REDIS_8, COMPOSE, PROMETHEUS),
            pool.submit(install, HELM, KUBECTL, KUBE_APISERVER, ETCD, MINIO, *PYTHONS.values()),
            pool.submit(rust.toolchain, say),
            pool.submit(asyncio.run, program_module.prepare(say)),
        ]
    try:
        for job in jobs:
            job.result()
    except ParlError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
