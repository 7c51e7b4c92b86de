"""What an editor or a type checker sees of the public API."""

import inspect
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin, get_type_hints

import pytest
from pydantic import SecretStr

import parl
from parl.request_options import SubmitKeywords
from parl_schemas.settings import Settings
from parl_schemas.tools import ToolProfile
from tests.harness.fleet import ROOT

# What a model also takes for a field of each type.
ALSO = {Path: {str}, SecretStr: {str}, tuple: {list, set}}


def members(kind):
    """The classes and the literal values that a type allows."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return members(parts[0])
    if origin in (Union, UnionType):
        return {member for part in parts for member in members(part)}
    if origin is Literal:
        return set(parts)
    kind = Mapping if origin is dict else origin or kind
    return {kind, *ALSO.get(kind, ())}


@pytest.mark.parametrize(
    ("keywords", "model", "more"),
    [(parl.ProfileKeywords, ToolProfile, set()), (parl.SettingsKeywords, Settings, {NoneType})],
)
def test_the_keywords_are_the_models_fields(keywords, model, more):
    fields = {name: field for name, field in model.model_fields.items() if name != "app"}
    typed = {name: members(kind) for name, kind in get_type_hints(keywords).items()}
    assert typed == {name: members(field.annotation) | more for name, field in fields.items()}
    assert keywords.__required_keys__ == {name for name in fields if fields[name].is_required()}


def test_run_takes_the_keywords_of_submit():
    parameters = inspect.signature(parl.Client.submit).parameters
    rest = parameters.keys() - {"self", "question", "plan", "code"}
    assert SubmitKeywords.__annotations__ == {name: parameters[name].annotation for name in rest}


def test_mypy_finds_misspellings_and_the_type_of_an_answer():
    program = Path(__file__).with_name("typed_program.py")
    command = [sys.executable, "-m", "mypy", program]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
