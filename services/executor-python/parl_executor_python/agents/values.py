"""Values on their way out of an agent's code, and stand-ins for values that it does not have."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any, NoReturn

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import SchemaSerializer, to_json

from parl_schemas.values import BadValue, plain

_ANY = SchemaSerializer({"type": "any"})
_SCALARS = frozenset({str, int, float, bool, type(None)})
_SECRETS = (Secret, SecretStr, SecretBytes)
_STARS = "**********"  # How Pydantic writes a secret.
_USES = "bool len iter getitem contains str format int float index lt le gt ge neg call"
_OPERATORS = "add sub mul truediv floordiv mod or and"


class Unusable:
    """It can be kept or dropped, but any use of it raises, with `why`."""

    def __init__(self, why: str) -> None:
        self.why = why
        self.was_used = False

    def refuse(self, *_: object) -> NoReturn:
        self.was_used = True
        raise TypeError(self.why)

    def __getattr__(self, name: str) -> NoReturn:
        self.was_used = True
        raise AttributeError(self.why)

    def __eq__(self, other: object) -> bool:
        return self is other if isinstance(other, Unusable) else self.refuse()

    __hash__ = object.__hash__


for _use in (*_USES.split(), *(side + name for name in _OPERATORS.split() for side in ("", "r"))):
    setattr(Unusable, f"__{_use}__", Unusable.refuse)


def as_arguments(value: Any, max_bytes: int) -> Any:
    """A JSON copy that a tool reads back as the same value, and that is the same on every replay.
    So a secret has its real value, and a set is sorted."""
    return _as_json(_stable(value), max_bytes, "an argument")


def with_secrets(value: Any) -> Any:
    """The value with the real values of its Pydantic secrets, or itself if it has none."""
    return _stable(value) if _STARS.encode() in to_json(value, serialize_unknown=True) else value


def as_answer(value: Any, max_bytes: int) -> Any:
    if isinstance(value, Unusable):
        value.refuse()
    return _as_json(value, max_bytes, "the answer")


def _as_json(value: Any, max_bytes: int, what: str) -> Any:
    try:
        return plain(value, max_bytes)[0]
    except BadValue as bad:
        raise TypeError(f"{what} {bad}") from None


def _stable(value: Any) -> Any:
    if type(value) in _SCALARS:
        return value
    if isinstance(value, Mapping):
        return {key: _stable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_stable(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_stable, value), key=lambda item: to_json(item, serialize_unknown=True))
    if isinstance(value, _SECRETS):
        if (real := value.get_secret_value()) in (_STARS, _STARS.encode()):
            raise TypeError(
                "an argument is a secret that a tool returned, and the log has only its stars; "
                "have the tool that needs it fetch it, or read it from the run's context"
            )
        return _stable(real)
    if isinstance(value, Unusable):
        value.refuse()
    if isinstance(value, BaseModel) or is_dataclass(value):
        fields = _ANY.to_python(value, by_alias=True, round_trip=True)
        if _has_set_or_secret(fields):
            return _stable(fields)
        return _ANY.to_python(value, mode="json", by_alias=True, round_trip=True)
    return value


def _has_set_or_secret(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_has_set_or_secret, value.values() if isinstance(value, dict) else value))
    return isinstance(value, (set, frozenset, *_SECRETS))
