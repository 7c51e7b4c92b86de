"""Records to bytes and back. Every record is one line of JSON."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Annotated, Any, Generic, TypeVar, cast

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from parl_schemas.agents import AgentTurn, AppTurn, Prepare, ReleaseInstance
from parl_schemas.catalog import CatalogEntry, CatalogRecord
from parl_schemas.errors import explain
from parl_schemas.messages import Blob, Call, Notice, PlanRequest, Reply, Warm, Withdraw
from parl_schemas.outcomes import Outcome
from parl_schemas.packing import PACKED, pack, unpack
from parl_schemas.records import Result, RunRecord
from parl_schemas.threads import Turn
from parl_schemas.values import BadValue, check_nesting, printable

T = TypeVar("T")
ToolRecord = Call | Withdraw | Warm | AppTurn | ReleaseInstance  # What is on a tool's topic.


class Unreadable(ValueError):
    """The bytes are not a record of the expected kind, in a version that this release reads."""


def encode(record: BaseModel) -> bytes:
    dump = record.__pydantic_serializer__.to_json
    if record.__dict__.get("shares_values"):
        return pack(record, partial(dump, exclude_none=True, warnings=False))
    return dump(record, exclude_none=True)


class Reader(Generic[T]):
    """Reads the records of one topic."""

    def __init__(self, kinds: Any) -> None:
        self._kinds: Any = Annotated[kinds, Field(discriminator="type")]

    @cached_property
    def adapter(self) -> TypeAdapter[T]:
        return TypeAdapter(self._kinds)

    @cached_property
    def _validate(self) -> Callable[[bytes], Any]:
        return self.adapter.validator.validate_json

    def __call__(self, data: bytes | None) -> T:
        record: T
        try:
            if data and data.startswith(PACKED):
                return self.adapter.validate_python(unpack(data) | {"shares_values": True})
            record = self._validate(data or b"")
            if type(record) is Result:
                check_nesting(cast(Result, record).output, data or b"")
        except ValidationError as error:
            raise Unreadable(printable(explain(error))) from None
        except BadValue as error:
            raise Unreadable(f"the output {error}") from None
        except ValueError as error:
            raise Unreadable(printable(str(error))) from None
        return record


read_run_record: Reader[RunRecord | Blob] = Reader(RunRecord | Blob)
read_logged: Reader[RunRecord] = Reader(RunRecord)  # For records that can't be a `Blob`.
read_call: Reader[ToolRecord | Blob] = Reader(ToolRecord | Blob)
read_turn: Reader[AgentTurn | ReleaseInstance | Prepare | Blob] = Reader(
    AgentTurn | ReleaseInstance | Prepare | Blob
)
read_plan_request: Reader[PlanRequest | Blob] = Reader(PlanRequest | Blob)
read_notice: Reader[Notice | Blob] = Reader(Notice | Blob)
read_outcome: Reader[Outcome | Blob] = Reader(Outcome | Blob)
read_whole_outcome: Reader[Outcome] = Reader(Outcome)
read_thread_turn: Reader[Turn] = Reader(Turn)
read_reply: Reader[Reply | Blob] = Reader(Reply | Blob)
read_catalog_entry: Reader[CatalogEntry] = Reader(CatalogEntry)
read_catalog_record: Reader[CatalogRecord] = Reader(CatalogRecord)
