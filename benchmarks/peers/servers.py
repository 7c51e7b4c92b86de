"""The peers' environment and their servers, with default settings, on loopback."""

import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

from parl.stack.ports import HOST
from parl.stack.server import Server
from parl_infra.programs import cache
from parl_infra.programs.child import Child, say
from parl_infra.programs.install import Program

REQUIREMENTS = Path(__file__).with_name("requirements.txt")
POSTGRES = Program(
    "PostgreSQL",
    "postgres",
    apt="postgresql",
    brew="postgresql",
    conda="postgresql",
    folders=tuple(map(str, Path("/usr/lib/postgresql").glob("*/bin"))),
)
TEMPORAL = Program("Temporal", "temporal", brew="temporal", conda="temporalio-cli")
NPM = Program("npm", "npm", apt="npm", brew="node", conda="nodejs")
RESTATE = "1.8.1"
LOOPBACK_ONLY = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def peers_python() -> Path:
    def build(folder: Path) -> None:
        say(f"Installing the peers into {folder}")
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        pip = [folder / "bin" / "pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "--requirement", REQUIREMENTS], check=True)

    name = f"peers-{hashlib.sha256(REQUIREMENTS.read_bytes()).hexdigest()[:8]}"
    return cache.install(name, build) / "bin" / "python"


def restate_server() -> Path:
    """From its makers' npm package, with no install script run."""

    def install(folder: Path) -> None:
        say(f"Installing Restate into {folder}")
        command = [str(NPM.require()), "install", "--ignore-scripts", "--prefix", str(folder)]
        Child("npm", [*command, f"@restatedev/restate-server@{RESTATE}"]).finish()

    folder = cache.install(f"restate-{RESTATE}", install)
    return next(folder.glob("node_modules/@restatedev/restate-server-*/bin/restate-server"))


class Postgres(Server):
    def __init__(self, directory: Path) -> None:
        super().__init__("Postgres", directory, None)
        self.address = f"postgresql://peers@{HOST}:{self.port}/postgres"

    def _spawn(self) -> Child:
        programs, data = POSTGRES.require().parent, str(self.directory / "data")
        user = [] if os.geteuid() else ["unshare", "--map-user=1000"]  # It refuses to be root.
        create = [str(programs / "initdb"), "--username=peers", "--encoding=UTF8", "--no-sync"]
        Child("initdb", [*user, *create, data], log=self.log).finish()
        serve = [str(programs / "postgres"), "-D", data, "-h", HOST, "-p", str(self.port), "-k", ""]
        ready = re.compile("ready to accept connections")
        return Child(self.name, [*user, *serve], log=self.log, ready=ready)


class Temporal(Server):
    """Its development server, on a SQLite file, which is not how it runs in production."""

    def __init__(self, directory: Path) -> None:
        super().__init__("Temporal", directory, None)
        self.address = f"{HOST}:{self.port}"

    def _spawn(self) -> Child:
        self.directory.mkdir(parents=True, exist_ok=True)
        command = [str(TEMPORAL.require()), "server", "start-dev", "--headless", f"--ip={HOST}"]
        command += [f"--port={self.port}", f"--db-filename={self.directory / 'temporal.db'}"]
        return Child(self.name, command, log=self.log, ready=re.compile("Server: "))
