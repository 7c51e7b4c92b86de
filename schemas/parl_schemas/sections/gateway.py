"""Settings of the HTTP gateway."""

from pydantic import BaseModel, Field, PositiveInt


class GatewaySettings(BaseModel):
    gateway_host: str = "127.0.0.1"
    """The address that the gateway listens on. It must be a loopback one."""
    gateway_port: int = Field(default=8080, ge=0, le=65535)
    """With 0 the gateway takes a free port."""
    max_body_bytes: PositiveInt = 1_048_576
    """The body of one request to the gateway."""
