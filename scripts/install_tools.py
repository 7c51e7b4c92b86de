"""Install whichever programs the tests need and this machine lacks."""

import os
import shutil
import subprocess
import sys

from parl.stack.jars import kafka_jars
from parl.stack.programs import JAVA, MAVEN, REDIS, Program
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


def install_with_apt(package: str) -> None:
    root = [] if os.geteuid() == 0 else ["sudo"]
    apt = [*root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet", "--yes"]
    subprocess.run([*apt, "update"])
    subprocess.run([*apt, "install", "--no-install-recommends", package])


def ensure(program: Program) -> None:
    """The cache comes first, as it needs no root and starts no system service."""
    try:
        program.require()
        return
    except ParlError as error:
        print(error, file=sys.stderr)
    if program.brew and shutil.which("brew"):
        subprocess.run(["brew", "install", program.brew])
    elif program.apt and shutil.which("apt-get") and (os.geteuid() == 0 or shutil.which("sudo")):
        install_with_apt(program.apt)
    program.require()


def main() -> None:
    try:
        for program in (JAVA, MAVEN, REDIS, KCAT, COMPOSE):
            ensure(program)
        kafka_jars()
    except ParlError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
