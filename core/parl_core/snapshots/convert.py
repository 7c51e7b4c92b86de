"""Copying between a stored class and its working class, field by field."""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform, get_args

T = TypeVar("T")


class Mapping:
    def __init__(self, stored: type, working: type) -> None:
        declared = fields(stored)
        self.stored, self.working = stored, working
        self.paths = [one.metadata.get("at", one.name) for one in declared]
        self._read_stored = attrgetter(*(one.name for one in declared))
        self._read_working = attrgetter(*self.paths)
        self._nested = [index for index, one in enumerate(declared) if _holds_stored(one.type)]
        self._places = [path.rpartition(".")[::2] for path in self.paths]

    def to_stored(self, working: Any) -> Any:
        return self.stored(*self._values(self._read_working(working), to_stored))

    def to_working(self, stored: Any) -> Any:
        values = self._values(self._read_stored(stored), to_working)
        pairs = list(zip(self._places, values, strict=True))
        working = self.working(**{name: value for (part, name), value in pairs if not part})
        for (part, name), value in pairs:
            if part:
                setattr(getattr(working, part), name, value)
        return working

    def _values(self, found: tuple[Any, ...], convert: Callable[[Any], Any]) -> list[Any]:
        values = list(found)
        for index in self._nested:
            if isinstance(value := values[index], dict):
                values[index] = {key: convert(item) for key, item in value.items()}
            elif isinstance(value, list):
                values[index] = list(map(convert, value))
            elif value is not None:
                values[index] = convert(value)
        return values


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
