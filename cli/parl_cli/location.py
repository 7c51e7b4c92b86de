"""Finding existing runs and agents: on a fleet, or in an app's data folder."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

from parl.client import Client
from parl.connecting import is_embedded, open_client
from parl_cli.options import has_tools, load_app
from parl_infra.permissions import DATA_ROOT
from parl_infra.sqlite.database import FILE
from parl_schemas.errors import ConfigError
from parl_schemas.settings import load_settings


class Location:
    """What `--app`, `--kafka` and `--data-dir` point to. With `create`, a folder may be new."""

    def __init__(
        self, app: str | None, kafka: str | None, data_dir: Path | None, create: bool = False
    ) -> None:
        self._given: dict[str, Any] = {"kafka": kafka, "data_dir": data_dir}
        self.settings = load_settings(app=app, **self._given)
        self.embedded = is_embedded(self.settings, self._given)
        if self.embedded:
            self._given["data_dir"] = self._find_folder(create)

    def _find_folder(self, create: bool) -> Path:
        folder = self.settings.data_dir
        if folder is None and has_tools(self.settings):
            folder = DATA_ROOT / load_app(self.settings).name
        if folder is None:
            found = sorted(path.parent for path in DATA_ROOT.glob(f"*/{FILE}"))
            if len(found) != 1:
                which = f"several apps have runs ({', '.join(p.name for p in found)})"
                problem = which if found else "no app has runs"
                raise ConfigError(f"{problem} in {DATA_ROOT}; pass --app, --data-dir or --kafka")
            folder = found[0]
        if not create and not (folder.expanduser() / FILE).exists():
            raise ConfigError(f"there are no runs in {folder}")
        return folder

    def client(self, with_tools: bool = False) -> AbstractAsyncContextManager[Client]:
        """Only a client `with_tools` can take over an embedded run whose process has died."""
        app = load_app(self.settings) if with_tools and self.embedded else None
        return open_client(app, self._given)
