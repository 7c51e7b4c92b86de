"""The operations of a description, each with a name."""

import re
from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatchcase
from zlib import crc32

from parl_executor.declaring.tables import located
from parl_executor_http.openapi.files import Files
from parl_executor_http.openapi.parts import OperationInfo, Root
from parl_executor_http.openapi.swagger import SwaggerRoot
from parl_schemas.errors import ConfigError
from parl_schemas.tools import PLAN_WORDS

# Not TRACE, whose reply is the request, credentials and all.
_METHODS = ("get", "head", "post", "put", "patch", "delete", "options")
_NAME_CHARS = 96  # A tool's name has up to 128, with its prefix.


@dataclass(slots=True)
class Operation:
    method: str
    path: str
    details: OperationInfo
    name: str = ""

    @property
    def route(self) -> str:
        return f"{self.method} {self.path}"

    def is_called(self, key: str) -> bool:
        return key in (self.name, self.details.id, self.route)

    def matches(self, pattern: str) -> bool:
        tags = [f"tag:{tag}" for tag in self.details.tags]
        words = filter(None, (self.name, self.details.id, self.route, *tags))
        return any(word == pattern or fnmatchcase(word, pattern) for word in words)


def operations(files: Files) -> list[Operation]:
    if not isinstance(files.root, dict) or not {"openapi", "swagger"} & files.root.keys():
        raise ConfigError("is not an OpenAPI description: it has no key openapi or swagger")
    version = str(files.root.get("openapi") or files.root.get("swagger"))
    if not re.match(r"(2|3\.[01])(\.|$)", version):
        raise ConfigError(f"it is version {version}; convert it to OpenAPI 3.0 or 3.1")
    root = (SwaggerRoot if version.startswith("2") else Root).read(files.root, files)
    found = []
    for path, written in root.paths.items():
        if path.startswith("x-"):
            continue
        with located(f"paths.{path}"):
            if not path.startswith("/"):
                raise ConfigError("a path must start with /")
            item = files.resolve(written) or {}
            shared = OperationInfo.read(item, files)
            for method in filter(_METHODS.__contains__, item):
                with located(method):
                    details = root.operation(item[method], files)
                details.servers = details.servers or shared.servers or root.servers
                details.parameters = [*shared.parameters, *details.parameters]
                found.append(Operation(method.upper(), path, details))
    _name(found)
    return found


def identifier(text: str) -> str:
    """The closest name to the text that a plan can use."""
    name = re.sub(r"[^\w.-]+", "_", text)
    name = name if name == text else name.strip("_")
    name = name.strip(".-")
    return f"_{name}" if name[:1].isdigit() else name


def _name(found: list[Operation]) -> None:
    """Operations that want the same name all lose it. So the file's order never decides which
    operation gets a name, and with it the profile that parl.toml gives that name."""
    for each in found:
        name = identifier(each.details.id) or _from_route(each)
        each.name = f"{name}_" if name in PLAN_WORDS else name
    counts = Counter(each.name for each in found)
    for each in found:
        if counts[each.name] > 1:
            each.name = _from_route(each)
    counts = Counter(each.name for each in found)
    for each in found:
        if counts[each.name] > 1 or len(each.name) > _NAME_CHARS:
            each.name = f"{each.name[: _NAME_CHARS - 9]}_{crc32(each.route.encode()):08x}"


def _from_route(operation: Operation) -> str:
    return "_".join([operation.method.lower(), *re.findall(r"\w+", operation.path)])
