"""Types that a module imports only under TYPE_CHECKING."""

import sys
from functools import partial
from importlib import import_module

import pytest

import parl

HEAD = """\
from __future__ import annotations
import typing
if typing.TYPE_CHECKING:
    import decimal
    import parl
    from collections.abc import Sequence
    from only_stubs import Client, Context
    from parl import Context as About
    from . import heavy
    from .parcels import Parcel, Reexported
"""
PARCELS = """\
from parl import Context as Reexported
from pydantic import BaseModel
class Parcel(BaseModel):
    grams: int
"""


@pytest.fixture
def define(tmp_path, monkeypatch):
    """Gives the function `tool` of a module in a package of its own."""
    name = f"shop_{tmp_path.name}"
    (package := tmp_path / name).mkdir()
    monkeypatch.syspath_prepend(tmp_path)

    def define(source):
        files = {"tools": HEAD + source, "parcels": PARCELS, "heavy": "class Frame: ..."}
        for module, text in files.items():
            (package / f"{module}.py").write_text(text)
        return import_module(f"{name}.tools").tool

    yield define
    for module in [module for module in sys.modules if module.partition(".")[0] == name]:
        del sys.modules[module]


@pytest.mark.parametrize(
    "hint",
    ["parl.Context", "About | None", "typing.Annotated[About, 'it']", "'About'", "Reexported"],
)
async def test_a_context_is_filled_in_and_hidden(app, call, define, hint):
    app.add(define(f"def tool(about: {hint}): return about.tenant"), idempotent=True)
    assert not app.tools()[0].spec.parameters["properties"]
    assert (await call("tool()")).answer == "t"


async def test_a_context_is_known_in_a_function_that_has_no_file(app, call):
    exec("def tool(a: 'Context', b: 'parl.Context') -> 'Gone': return a == b", names := {})
    app.add(names["tool"], idempotent=True)
    assert (await call("tool()")).answer is True


async def test_arguments_and_results_have_their_real_types(app, call, define):
    source = "def tool(all: Sequence[Parcel]) -> decimal.Decimal: return all[0].grams"
    app.add(define(source), idempotent=True)
    assert app.tools()[0].spec.returns == {"type": "string", "format": "decimal"}
    assert (await call('tool([{"grams": 5}])')).answer == 5


@pytest.mark.parametrize("hint", ["heavy.Frame", "list[Client]", "Nowhere", "typing.Nothing"])
async def test_a_type_that_no_argument_needs_is_not_loaded(app, call, define, hint):
    tool = define(f"def tool(client: {hint}, **more: {hint}) -> {hint}: return client")
    app.add(partial(tool, client=1), name="tool", idempotent=True)
    assert (await call("tool()")).answer == 1
    assert tool.__module__.replace("tools", "heavy") not in sys.modules


async def test_an_argument_whose_type_cannot_be_had_needs_an_import_or_a_schema(app, call, define):
    tool = define("def tool(value: Context): return value")
    with pytest.raises(parl.ConfigError, match=r"type of value .*only_stubs.*outside TYPE_CHECK"):
        app.add(tool, idempotent=True)
    app.tool(idempotent=True, parameters={"properties": {"value": {}}})(tool)
    assert (await call("tool(3)")).answer == 3


def test_a_models_field_needs_a_real_import_and_the_error_names_it(app, define):
    tool = define("import pydantic\nclass Box(pydantic.BaseModel): a: Parcel\ndef tool(b: Box): 0")
    with pytest.raises(parl.ConfigError, match=r"field of the type Parcel, .*outside TYPE_CHECK"):
        app.add(tool, idempotent=True)
