"""The tools of an `[openapi.NAME]` table: which operations, at which server, with what profile."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from parl_executor.declaring.defaults import Defaults
from parl_executor.declaring.tables import CommonKeys, located, read_table
from parl_executor_http.endpoint import PLACEHOLDER, Address
from parl_executor_http.openapi.document import Operation, operations
from parl_executor_http.openapi.files import Files
from parl_executor_http.openapi.operation import Translator
from parl_executor_http.openapi.parts import Unsupported
from parl_executor_http.options import Options, method_profile
from parl_executor_http.tool import Declaration, http_spec
from parl_schemas.errors import ConfigError, suggest

log = logging.getLogger("parl")


class ApiTable(Options):
    file: str
    url: str | None = None
    variables: dict[str, str | int] = Field(default_factory=dict)
    include: list[str] | None = None
    exclude: list[str] = Field(default_factory=list)
    prefix: str = Field("", pattern=r"^([^\W\d][\w.\-]*)?$", max_length=32)
    tools: dict[str, dict[str, Any]] = Field(default_factory=dict)


class OperationTable(Options, CommonKeys):
    pass


def declare(where: str, values: Mapping[str, Any]) -> list[Declaration]:
    with located(where):
        api = _Api(values)
    declarations, left_out = [], []
    for operation in api.chosen:
        key = api.keys.get(operation.route)
        place = f"{where}.tools.{key or operation.name}"
        try:
            with located(place):
                declarations.append(api.declare(place, operation, key))
        except Unsupported as reason:
            if key is not None or any(map(operation.is_called, api.table.include or ())):
                raise ConfigError(f"{place}: it {reason}, so it can't be a tool") from None
            left_out.append(f"{operation.name} {reason}")
    reasons = "; ".join(left_out[:5]) + ("; ..." if len(left_out) > 5 else "")
    if not declarations:
        raise ConfigError(f"{where}: no operation of {api.table.file} is left. {reasons}".strip())
    if left_out:
        log.warning("%s: left out %d of the operations: %s", where, len(left_out), reasons)
    with located(where):
        api.defaults.check_names(each.spec for each in declarations)
    return declarations


class _Api:
    def __init__(self, values: Mapping[str, Any]) -> None:
        table, defaults = read_table(values, ApiTable)
        self.table, self.defaults = table, Defaults(defaults)
        self._options = {key: values[key] for key in values.keys() & Options.model_fields.keys()}
        table.verify()
        if "://" in table.file:
            raise ConfigError("file: a URL is never fetched; save the description and name that")
        with located(table.file):
            files = Files(Path(table.file).expanduser())
            every = operations(files)
        self._translator = Translator(files)
        self.chosen = self._choose(every)
        self.keys = self._own_tables(every)
        used = {name for each in every for s in each.details.servers[:1] for name in s.variables}
        for name in table.variables.keys() - used:
            raise ConfigError(f"variables.{name}: the server has no such variable")
        self._bases = {each.route: self._base(each) for each in self.chosen}

    def _choose(self, every: list[Operation]) -> list[Operation]:
        include, exclude = self.table.include, self.table.exclude
        for key, patterns in (("include", include or []), ("exclude", exclude)):
            for pattern in patterns:
                if not any(each.matches(pattern) for each in every):
                    hint = suggest(pattern, [each.name for each in every])
                    raise ConfigError(f"{key}: no operation matches {pattern}{hint}")
        return [
            each
            for each in every
            if (include is None or any(map(each.matches, include)))
            and not any(map(each.matches, exclude))
        ]

    def _own_tables(self, every: list[Operation]) -> dict[str, str]:
        """For each route that has its own table, that table's key under `tools`."""
        keys: dict[str, str] = {}
        for key in self.table.tools:
            with located(f"tools.{key}"):
                meant = [each for each in every if each.is_called(key)]
                if not meant:
                    hint = suggest(key, [each.name for each in every])
                    raise ConfigError(f"{self.table.file} has no such operation{hint}")
                if len(meant) > 1:
                    names = ", ".join(each.name for each in meant)
                    raise ConfigError(f"several operations have this id; use one of {names}")
                if meant[0] not in self.chosen:
                    raise ConfigError("include or exclude leaves this operation out")
                if (other := keys.setdefault(meant[0].route, key)) != key:
                    raise ConfigError(f"tools.{other} is for the same operation")
        return keys

    def _base(self, operation: Operation) -> Address:
        if self.table.url is not None:
            with located("url"):
                if "{" in self.table.url:
                    raise ConfigError("it is the start of every path, and takes no placeholder")
                return Address.parse(self.table.url)
        server = next(iter(operation.details.servers), None)
        url = server.url if server else ""
        for name in PLACEHOLDER.findall(url):
            variable = server.variables.get(name) if server else None
            value = self.table.variables.get(name, variable.default if variable else None)
            if variable is None or value is None:
                raise ConfigError(f"url: give one, as the server's {{{name}}} has no default")
            if name in self.table.variables and str(value) not in (variable.enum or [str(value)]):
                raise ConfigError(f"variables.{name}: expected one of {', '.join(variable.enum)}")
            url = url.replace(f"{{{name}}}", str(value))
        if "://" not in url:
            end = f"; end it with {url}" if url.startswith("/") and url != "/" else ""
            raise ConfigError(f"url: give one, as {self.table.file} names no server's host{end}")
        with located(f"{self.table.file}: servers"):
            return Address.parse(url)

    def declare(self, where: str, operation: Operation, key: str | None) -> Declaration:
        values = self.table.tools[key] if key is not None else {}
        if isinstance(values.get("headers"), dict):
            values = values | {"headers": self.table.headers | values["headers"]}
        table, own = read_table(self._options | values, OperationTable)
        table.verify()
        with located(f"{self.table.file}: {operation.route}"):
            try:
                found = self._translator.translate(operation, self._bases[operation.route], table)
            except RecursionError:
                raise ConfigError("a schema is nested too deeply") from None
        name = table.name or self.table.prefix + operation.name
        inferred = method_profile(operation.method, own)
        spec = http_spec(
            name,
            self.defaults.profile(name, found.parameters, table, inferred, own),
            description=found.description if table.description is None else table.description,
            parameters=found.parameters,
            returns=found.returns,
            keyed=found.declares_key if table.keyed is None else bool(table.keyed),
        )
        return Declaration(where, spec, found.endpoint, table)
