"""For an agent loop that is not PARL's: a model's tool calls in, and tool messages out.

`runner` runs a response's calls, and `deduplication` finds those of an earlier try. `dialects`
picks the `dialect` that reads a response: one of `openai_dialects`, with `deltas`, or
`anthropic_dialect`.
"""

from parl.tool_calls.deduplication import Deduplicator
from parl.tool_calls.dialects import Api
from parl.tool_calls.runner import ToolCalls, ToolMessages

__all__ = ["Api", "Deduplicator", "ToolCalls", "ToolMessages"]
