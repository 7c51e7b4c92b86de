"""Copying between a stored class and its working class, field by field."""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform, get_args

T = TypeVar("T")


class Mapping:
    def __init__(self, stored: type, working: type) -> None:
        declared = fields(stored)
        self.stored, self.working = stored, working
        # By where the working class has it, the name of each stored field.
        self.names = {one.metadata.get("at", one.name): one.name for one in declared}
        self._nested = [one.name for one in declared if _holds_stored(one.type)]
        self._read = attrgetter(*self.names)
        self._build = self._builder(working)

    def to_stored(self, working: Any) -> Any:
        return self._convert_nested(self.stored(*self._read(working)), to_stored)

    def to_working(self, stored: Any) -> Any:
        return self._build(self._convert_nested(stored, to_working))

    def _convert_nested(self, stored: Any, convert: Callable[[Any], Any]) -> Any:
        for name in self._nested:
            if isinstance(value := getattr(stored, name), dict):
                setattr(stored, name, {key: convert(item) for key, item in value.items()})
            elif isinstance(value, list):
                setattr(stored, name, list(map(convert, value)))
            elif value is not None:
                setattr(stored, name, convert(value))
        return stored

    def _builder(self, working: Any, prefix: str = "") -> Callable[[Any], Any]:
        """Makes a working object, or one of its parts, from a stored one."""
        if not is_dataclass(working):
            raise TypeError(f"{self.stored.__name__} does not store {prefix.rstrip('.')}")
        make: Any = working
        types = {prefix + one.name: one.type for one in fields(working) if not one.kw_only}
        if types.keys() <= self.names.keys():
            read = attrgetter(*(self.names[path] for path in types))
            return lambda stored: make(*read(stored))
        parts = [
            attrgetter(self.names[path]) if path in self.names else self._builder(kind, f"{path}.")
            for path, kind in types.items()
        ]
        return lambda stored: make(*[part(stored) for part in parts])


MAPPINGS: dict[type, Mapping] = {}  # By the stored class, and by the working class.


def at(path: str, default: Any = MISSING, *, default_factory: Any = MISSING) -> Any:
    """A stored field that the working class has under another name, or in one of its parts."""
    options = {"default": default, "default_factory": default_factory}
    return field(**options, metadata={"at": path})


@dataclass_transform(field_specifiers=(field,))
def stores(working: type) -> Callable[[type[T]], type[T]]:
    """Declares a dataclass as the stored form of `working`."""

    def declare(plain: type[T]) -> type[T]:
        stored = dataclass(slots=True)(plain)
        MAPPINGS[stored] = MAPPINGS[working] = Mapping(stored, working)
        return stored

    return declare


def to_stored(working: Any) -> Any:
    return MAPPINGS[type(working)].to_stored(working)


def to_working(stored: Any) -> Any:
    return MAPPINGS[type(stored)].to_working(stored)


def _holds_stored(annotation: Any) -> bool:
    return annotation in MAPPINGS or any(map(_holds_stored, get_args(annotation)))
