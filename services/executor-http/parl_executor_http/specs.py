"""What HTTP tools put in the catalog."""

from collections.abc import Mapping
from typing import Any

from parl_executor.declaring.tables import make_spec
from parl_schemas.errors import ConfigError
from parl_schemas.tools import ToolSpec


def http_spec(
    name: str, profile: Mapping[str, Any], parameters: dict[str, Any], keyed: bool, **fields: Any
) -> ToolSpec:
    # ToolSpec refuses this too, but with advice that is meant for a Python function.
    if "order_id" in parameters["properties"] and not (keyed or profile["idempotent"]):
        raise ConfigError(
            "it takes order_id but is not idempotent; set keyed = true if the server honours "
            "Idempotency-Key, or idempotent = true if it is safe to run twice"
        )
    return make_spec(name, profile, parameters=parameters, keyed=keyed, warms=True, **fields)
