"""Reads a description's files, JSON or YAML, and follows the `$ref`s between them."""

import json
import os
import re
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import quote, unquote

import yaml
from pydantic_core import from_json

from parl_executor.declaring.tables import located
from parl_schemas.errors import ConfigError, invisible_cause

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:|//")
_MAX_ALIASED_VALUES = 1_000_000


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Reads YAML as OpenAPI means it: keys are text, and so are dates, `on` and `NO`."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[str, Any]:
        self.flatten_mapping(node)
        return {self.construct_scalar(k): self.construct_object(v, deep) for k, v in node.value}


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


class Files:
    def __init__(self, path: Path) -> None:
        self._folder, self._name = path.parent, path.name
        self.root = _read(path)
        self._read = {path.name: self.root}

    def target(self, ref: str, passed: tuple[str, ...] = ()) -> Any:
        """What a `$ref` points to, which may be another `$ref`. `passed` detects cycles."""
        file, _, pointer = ref.partition("#")
        if _URL.match(file):
            raise ConfigError(f"$ref {ref} is a URL, which is never fetched; use a local copy")
        name = os.path.normpath(unquote(file) or self._name)
        if name not in self._read:
            if Path(name).is_absolute() or Path(name).parts[:1] == ("..",):
                raise ConfigError(f"$ref {ref} leaves the folder of the description")
            with located(f"$ref {ref}: {self._folder / name}"):
                self._read[name] = _read(self._folder / name)
            _rebase(self._read[name], name)
        node = self._read[name]
        if pointer and not pointer.startswith("/"):
            raise ConfigError(f"$ref {ref} is not a JSON pointer, such as #/components/schemas/A")
        for part in unquote(pointer).split("/")[1:]:
            key = part.replace("~1", "/").replace("~0", "~")
            while (inner := _ref(node)) is not None and key not in node:
                if inner in passed:
                    raise ConfigError(f"$ref {inner} leads back to itself")
                passed += (inner,)
                node = self.target(inner, passed)
            try:
                node = node[int(key) if isinstance(node, list) else key]
            except (LookupError, TypeError, ValueError):
                raise ConfigError(f"$ref {ref} leads nowhere: there is no {key}") from None
        return node

    def follow(self, node: Any) -> Any:
        """The value that a node stands for. An object keeps what is written beside its `$ref`."""
        seen = set()
        while (ref := _ref(node)) is not None:
            if ref in seen:
                raise ConfigError(f"$ref {ref} leads back to itself")
            seen.add(ref)
            beside = {key: value for key, value in node.items() if key != "$ref"}
            target = self.target(ref)
            node = target | beside if isinstance(target, dict) else target
        return node

    def resolve(self, node: Any) -> Any:
        """Like `follow`, but a `$ref` must lead to an object."""
        found = self.follow(node)
        if found is not node and not isinstance(found, dict):
            raise ConfigError(f"$ref {_ref(node)} does not lead to an object")
        return found


def _ref(node: Any) -> str | None:
    return ref if isinstance(node, dict) and isinstance(ref := node.get("$ref"), str) else None


def _read(path: Path) -> Any:
    data = b""
    try:
        data = path.read_bytes()
        if path.suffix.lower() == ".md":  # A long description in a file of its own.
            return data.decode("utf-8-sig")
        if path.suffix.lower() == ".json":
            return from_json(data.decode(json.detect_encoding(data)))
        document = yaml.load(data, _Loader)
        if _count(document, {}) > len(data) + _MAX_ALIASED_VALUES:
            raise ConfigError("its aliases stand for over a million values; use $ref instead")
    except ConfigError:
        raise
    except OSError as error:
        raise ConfigError(f"can't be read: {error.strerror}") from None
    except RecursionError:
        raise ConfigError("is nested too deeply, or an alias holds itself") from None
    except (UnicodeError, yaml.reader.ReaderError):
        raise ConfigError("is not UTF-8 text; save it as UTF-8") from None
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        cause = invisible_cause(data.decode("utf-8-sig", "replace"), line, tabs=False)
        raise ConfigError(f"is not valid YAML: {line}{error.problem}{cause}") from None
    except ValueError as error:
        cause = invisible_cause(data.decode("utf-8-sig", "replace"), str(error))
        raise ConfigError(f"is not valid {path.suffix[1:].upper()}: {error}{cause}") from None
    return document


def _count(node: Any, counted: dict[int, int]) -> int:
    """How many values a document would have with its aliases expanded."""
    if not isinstance(node, dict | list):
        return 1
    if id(node) not in counted:
        children = node.values() if isinstance(node, dict) else node
        counted[id(node)] = 1 + sum(_count(child, counted) for child in children)
    return counted[id(node)]


def _rebase(document: Any, name: str) -> None:
    """Rewrites a secondary file's `$ref`s relative to the main file, so none needs a base."""
    waiting, seen = [document], set()
    while waiting:
        node = waiting.pop()
        if not isinstance(node, dict | list) or id(node) in seen:
            continue
        seen.add(id(node))
        waiting.extend(node.values() if isinstance(node, dict) else node)
        if isinstance(node, dict) and (ref := _ref(node)) is not None:
            file, _, pointer = ref.partition("#")
            if not _URL.match(file):
                path = Path(name).parent / unquote(file) if file else Path(name)
                node["$ref"] = f"{quote(path.as_posix())}#{pointer}"
