"""A ParlAgent's spec and status. deploy/helm/parl/crds has its schema."""

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from parl_schemas.values import printable

GROUP, VERSION, PLURAL = "parl.internal", "v1", "parlagents"

Phase = Literal["Deployed", "Pending", "Failed"]


class _CamelCaseModel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class ConfigMapKey(_CamelCaseModel):
    name: str
    key: str


class Module(_CamelCaseModel):
    config_map: ConfigMapKey | None = None
    url: str | None = None
    sha256: str | None = None


class Limits(_CamelCaseModel):
    max_exec_time_ms: int | None = None
    wasm_memory_limit_mb: int | None = None


class Spec(_CamelCaseModel):
    agent: str | None = None
    module: Module | None = None
    version: str
    weight: int = 100
    tools: list[str] | None = None
    limits: Limits = Limits()


def status(phase: Phase, message: str, generation: int, before: dict[str, Any]) -> dict[str, Any]:
    shared = {"message": printable(message, 1000), "observedGeneration": generation}
    ready = str(phase == "Deployed")
    same = [c["lastTransitionTime"] for c in before.get("conditions", ()) if c["status"] == ready]
    since = same[0] if same else f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    condition = {"type": "Ready", "status": ready, "reason": phase, "lastTransitionTime": since}
    return {"phase": phase, "conditions": [condition | shared], **shared}
