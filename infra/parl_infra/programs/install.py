"""Finding the programs that the stack runs, or installing them from conda-forge."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from subprocess import DEVNULL, CompletedProcess, TimeoutExpired, run

from parl_infra.programs import cache
from parl_infra.programs.child import Child, say
from parl_schemas.errors import ParlError


@dataclass(frozen=True)
class Program:
    """A program, and its package in each package manager that has one."""

    title: str
    binary: str
    apt: str | None = None
    brew: str | None = None
    conda: str | None = None
    minimum: int = 0
    """The oldest major version that will do. With 0, the version is not asked for."""
    version_flag: str = "--version"
    folders: tuple[str, ...] = ()
    """Folders off the PATH to search too. Environment variables are expanded."""

    def find(self) -> Path | None:
        """The first copy that is new enough."""
        return next((path for path in self._candidates() if self._is_new_enough(path)), None)

    def require(self) -> Path:
        """Finds the program or installs it into the cache, or raises with how to install it."""
        path = self.find()
        if path is None and self.conda and conda():
            cache.install(self.binary, self._create_environment)
            path = self.find()
        if path is None:
            raise ParlError(self._advice())
        return path

    def _candidates(self) -> Iterator[Path]:
        folders = [*os.get_exec_path(), *map(os.path.expandvars, self.folders)]
        if environment := cache.cached(self.binary):
            folders.append(str(environment / "bin"))
        for folder in folders:
            if path := shutil.which(self.binary, path=folder):
                yield Path(path).absolute()

    def _is_new_enough(self, path: Path) -> bool:
        return not self.minimum or self._major_version(path) >= self.minimum

    def _major_version(self, path: Path) -> int:
        result = query([path, self.version_flag])
        output = result.stdout + result.stderr if result else ""
        if "version dev" in output:  # conda-forge builds Compose without its number.
            return self.minimum
        match = re.search(r'(?:version "?v?| v=|^Python )(\d+)', output)
        return int(match[1]) if match else 0

    def _create_environment(self, folder: Path) -> None:
        say(f"Installing {self.title} from conda-forge into {folder}")
        conda_create(self.title, folder, str(self.conda))

    def _advice(self) -> str:
        wanted = f"{self.title} {self.minimum} or newer" if self.minimum else self.title
        old = next(self._candidates(), None)
        problem = f"{old} is too old or does not run" if old else f"{self.binary} is not on PATH"
        ways = [f"`apt-get install {self.apt}`"] if self.apt else []
        ways += [f"`brew install {self.brew}`"] if self.brew else []
        ways += ["put micromamba on PATH and PARL will install it"] if self.conda else []
        return f"{wanted} is needed, but {problem}: {', or '.join(ways)}"


def conda() -> str | None:
    return shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")


def conda_create(title: str, folder: Path, *packages: str) -> None:
    command = [str(conda()), "create", "--yes", "--quiet", "--prefix", str(folder)]
    command += ["--override-channels", "--channel", "conda-forge", *packages]
    Child(f"Installing {title}", command, log=folder.with_name(f"{folder.name}.log")).finish()


def query(command: list[str | Path], cwd: Path | None = None) -> CompletedProcess[str] | None:
    """Runs a quick command, such as `--version`. Gives None if it can't start, or hangs."""
    try:
        return run(command, cwd=cwd, stdin=DEVNULL, capture_output=True, text=True, timeout=60)
    except (OSError, TimeoutExpired):
        return None


JAVA = Program(
    "Java",
    "java",
    apt="default-jre-headless",
    brew="openjdk",
    conda="openjdk>=17",
    minimum=17,
    version_flag="-version",
    folders=("$JAVA_HOME/bin", "/opt/homebrew/opt/openjdk/bin", "/usr/local/opt/openjdk/bin"),
)
MAVEN = Program("Maven", "mvn", apt="maven", brew="maven", conda="maven")
REDIS = Program(
    "Redis", "redis-server", apt="redis-server", brew="redis", conda="redis-server>=8", minimum=7
)
REDIS_8 = replace(REDIS, apt=None, minimum=8)  # For vector sets.
