"""What all records share: a format version, and the name of the run that they belong to."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

DEFAULT_TENANT = "default"

RequestId = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f]+$", max_length=256)]
# No slash or colon: a tenant is the first part of run keys and Redis keys.
TENANT_PATTERN = r"^[\w.@\-]+$"
Tenant = Annotated[str, Field(pattern=TENANT_PATTERN, max_length=128)]
Traceparent = Annotated[str, Field(pattern=r"^00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$")]


class Model(BaseModel):
    # Unknown fields are ignored, so that a fleet can be upgraded one process at a time.
    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)


class Versioned(Model):
    v: Literal[1] = Field(default=1, repr=False)


class Record(Versioned):
    """A message about one run. On Kafka its key is the request_id."""

    request_id: RequestId
    tenant: Tenant = DEFAULT_TENANT

    @property
    def key(self) -> str:
        return run_key(self.tenant, self.request_id)


def run_key(tenant: str, request_id: str) -> str:
    return f"{tenant}/{request_id}"
