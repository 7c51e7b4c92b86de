"""A plan may use any field that a tool's result can really have."""

from dataclasses import dataclass

import pytest
from pydantic import BaseModel, model_serializer


class Room(BaseModel):
    name: str


class Suite(Room):
    floor: int


@dataclass
class Bed:
    name: str


@dataclass
class Bunk(Bed):
    floor: int


class Guest(BaseModel):
    name: str

    @model_serializer(mode="wrap")
    def with_floor(self, write):
        return write(self) | {"floor": 2}


@pytest.mark.parametrize(
    ("declared", "result"),
    [(Room, Suite(name="a", floor=2)), (Bed, Bunk("a", 2)), (Guest, Guest(name="a"))],
)
def test_a_field_that_its_class_does_not_list(app, declared, result):
    @app.tool(idempotent=True)
    def find() -> declared:
        return result

    assert app.run(plan="1. find()\n2. finish($1.floor)", data_dir=":memory:").answer == 2
