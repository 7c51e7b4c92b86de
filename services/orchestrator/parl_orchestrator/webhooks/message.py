"""A notice as a signed request, by the Standard Webhooks specification."""

import hmac
from base64 import b64decode, b64encode
from datetime import UTC, datetime, timedelta

from pydantic_core import to_json

from parl_schemas.errors import ConfigError
from parl_schemas.messages import Notice
from parl_schemas.sections.webhooks import EventType

EVENTS: dict[str, EventType] = {
    "failed": "run.failed",
    "approval": "step.waiting",
    "unknown": "step.unknown",
}
_DATA = {"request_id", "tenant", "step", "tool", "args_hash", "waits_for", "error"}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def read_key(where: str, secret: str) -> bytes:
    try:
        key = b64decode(secret.removeprefix("whsec_"), validate=True)
    except ValueError:
        key = b""
    if not 24 <= len(key) <= 64:
        raise ConfigError(
            f"{where}: expected whsec_ and the base64 of 24 to 64 bytes; "
            'make one with: echo "whsec_$(openssl rand -base64 32)"'
        )
    return key


def body_of(notice: Notice) -> bytes:
    at = _EPOCH + timedelta(milliseconds=notice.at)
    data = notice.model_dump(include=_DATA, exclude_none=True)
    return to_json({"v": 1, "type": EVENTS[notice.kind], "timestamp": at, "data": data})


def headers_of(id: str, sent_at_s: int, body: bytes, keys: list[bytes]) -> dict[str, str]:
    """Signs with every key, so that a receiver can rotate its key at any time."""
    signed = f"{id}.{sent_at_s}.".encode() + body
    signatures = (b64encode(hmac.digest(key, signed, "sha256")).decode() for key in keys)
    return {
        "content-type": "application/json",
        "user-agent": "parl",
        "webhook-id": id,
        "webhook-timestamp": str(sent_at_s),
        "webhook-signature": " ".join(f"v1,{signature}" for signature in signatures),
    }
