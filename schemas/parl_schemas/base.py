"""What all records share: a format version, and the name of the run that they belong to."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

from parl_schemas.field_docs import FieldDocs

DEFAULT_TENANT = "default"
ID_PATTERN = r"^[^\x00-\x1f\x7f]+$"
NAME_PATTERN = r"^[A-Za-z0-9_][A-Za-z0-9_.\-]*$"  # Of an app, or a topic prefix.

RequestId = Annotated[str, Field(pattern=ID_PATTERN, max_length=256)]
ThreadId = RequestId
# No slash or colon: a tenant is the first part of run keys and Redis keys.
TENANT_PATTERN = r"^[\w.@\-]+$"
Tenant = Annotated[str, Field(pattern=TENANT_PATTERN, max_length=128)]
Traceparent = Annotated[str, Field(pattern=r"^00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$")]


class Model(FieldDocs, BaseModel):
    # Unknown fields are ignored, so that a fleet can be upgraded one process at a time.
    model_config = ConfigDict(defer_build=True)


class Versioned(Model):
    v: Literal[1] = Field(default=1, repr=False)


class Record(Versioned):
    """A message about one run. On Kafka its key is the request_id."""

    request_id: RequestId
    tenant: Tenant = DEFAULT_TENANT

    @property
    def key(self) -> str:
        return f"{self.tenant}/{self.request_id}"


class PackableRecord(Record):
    """A record that may hold one large value many times."""

    shares_values: SkipJsonSchema[bool] = Field(default=False, exclude=True, repr=False)
    """It does, so it is stored with each such value once: see `packing`."""


M = TypeVar("M", bound=BaseModel)

# Private to Pydantic, and used nowhere else. A test fails when they move.
PYDANTIC_SLOTS = (
    "__dict__",
    "__pydantic_fields_set__",
    "__pydantic_extra__",
    "__pydantic_private__",
)


def unchecked(kind: type[M]) -> Callable[[dict[str, Any]], M]:
    """A constructor for values that the engine has checked already, in a quarter of the time.

    It copies nothing, and every field that has no plain default must be given. The public
    `model_construct` is slower than validating, so it serves only if Pydantic's slots have moved.
    """
    if set(BaseModel.__slots__) != set(PYDANTIC_SLOTS):
        return lambda fields: kind.model_construct(**fields)
    defaults = {name: field.default for name, field in kind.model_fields.items()}
    names, new = set(defaults), object.__new__
    set_values, set_names, set_extra, set_private = (
        vars(BaseModel)[slot].__set__ for slot in PYDANTIC_SLOTS
    )

    def make(fields: dict[str, Any]) -> M:
        record = new(kind)
        set_values(record, defaults | fields)
        set_names(record, names)
        set_extra(record, None)
        set_private(record, None)
        return record

    return make


def run_key(tenant: str, request_id: str) -> str:
    return f"{tenant}/{request_id}"
