"""Outside test data, which is read from a `shared/data` folder beside the checkout."""

import json
from pathlib import Path

import pytest

DATA = Path(__file__).parents[3] / "shared" / "data"

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the outside data is not in ../shared")


def rows(path):
    return [json.loads(line) for line in (DATA / path).read_text(encoding="utf-8").splitlines()]


def json_schema(schema):
    """BFCL has its own names for three types."""
    kind = schema["type"]
    schema = schema | {
        "type": {"dict": "object", "float": "number", "tuple": "array"}.get(kind, kind)
    }
    if "properties" in schema:
        schema["properties"] = {k: json_schema(v) for k, v in schema["properties"].items()}
    if "items" in schema:
        schema["items"] = json_schema(schema["items"])
    return schema
