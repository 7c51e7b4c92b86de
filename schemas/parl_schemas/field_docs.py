"""Fields' docstrings as their descriptions in a JSON Schema.

Pydantic's `use_attribute_docstrings` does the same, but parses a module's source again for each
class as it is defined, which is a quarter of the time of `import parl`.
"""

import ast
import inspect
from functools import cache
from itertools import pairwise
from textwrap import dedent
from typing import Any

from pydantic import GetJsonSchemaHandler


class FieldDocs:
    """A base for models and dataclasses whose fields have docstrings."""

    __slots__ = ()

    @classmethod
    def __get_pydantic_json_schema__(cls, core: Any, handler: GetJsonSchemaHandler, /) -> Any:
        schema = handler(core)
        texts: dict[str, str] = {}
        for base in reversed(cls.__mro__):
            if base.__module__.startswith("parl_"):
                texts |= _docstrings(base)
        for name, field in handler.resolve_ref_schema(schema).get("properties", {}).items():
            if name in texts:
                field["description"] = texts[name]
        return schema


@cache
def _docstrings(kind: type) -> dict[str, str]:
    [definition] = ast.parse(dedent(inspect.getsource(kind))).body
    assert isinstance(definition, ast.ClassDef)
    texts = {}
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                texts[name] = inspect.cleandoc(text)
    return texts
