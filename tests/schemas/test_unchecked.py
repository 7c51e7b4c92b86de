"""`unchecked` writes Pydantic's private slots."""

import pickle

import pytest
from pydantic import BaseModel

from parl_schemas import base
from parl_schemas.codec import encode
from parl_schemas.records import Cancel


def test_pydantics_slots_have_not_moved():
    assert set(BaseModel.__slots__) == set(base.PYDANTIC_SLOTS)


@pytest.mark.parametrize("slots", [base.PYDANTIC_SLOTS, ("moved",)], ids=["known", "unknown"])
def test_a_record_is_like_a_validated_one(slots, monkeypatch):
    monkeypatch.setattr(base, "PYDANTIC_SLOTS", slots)
    fields = {"request_id": "r", "error": "why"}
    record, validated = base.unchecked(Cancel)(fields), Cancel(**fields)
    assert encode(record) == encode(validated)
    assert record == record.model_copy(deep=True) == pickle.loads(pickle.dumps(record)) == validated
