"""Checks an answer against the request's `output_type`, which arrives as a JSON Schema."""

import re
from itertools import islice
from typing import Any

from pydantic_core import from_json

from parl_schemas.values import check_nesting, plain, printable

_FENCED = re.compile(r"```(?:json)?\s*+(.*)```", re.DOTALL)
_MAX_PROBLEMS = 5
_MISFIT = "the answer does not fit output_type"


def read(text: str, schema: dict[str, Any], max_bytes: int) -> tuple[Any, list[str]]:
    """The value that the joiner wrote, and what is wrong with it."""
    data = (fenced[1] if (fenced := _FENCED.fullmatch(text)) else text).encode()
    try:
        value = from_json(data)
        check_nesting(value, data)
        value, _ = plain(value, max_bytes)
    except ValueError as error:
        wrong = [f"the answer is not JSON ({printable(str(error), 100)})"]
    else:
        if not (wrong := problems(value, schema)):
            return value, []
    # Where text is wanted, models leave the quotes out.
    return text, wrong if problems(text, schema) else []


def problems(value: Any, schema: dict[str, Any], misfit: str = _MISFIT) -> list[str]:
    from jsonschema import Draft202012Validator  # Slow to import, and few runs need it.
    from referencing import Registry

    # The empty registry stops a `$ref` from being fetched.
    errors = Draft202012Validator(schema, registry=Registry()).iter_errors(value)
    try:
        causes = [
            f"{error.json_path}: {error.message}".removeprefix("$").lstrip(".: ")
            for error in islice(errors, _MAX_PROBLEMS)
        ]
    except Exception as error:  # A schema that is wrong can raise nearly anything.
        causes = [f"its schema can't be used: {error!r}"]
    return [printable(f"{misfit}: {cause}", 300) for cause in causes]
