"""What a model's URL and its error replies say about the provider behind them."""

import os
import re
from typing import Any, NamedTuple
from urllib.parse import urlsplit

_OPENAI_URL = "https://api.openai.com/v1"
# OpenTelemetry's name for each provider, by the end of its host name.
_PROVIDERS = {
    "api.openai.com": "openai",
    "openai.azure.com": "azure.ai.openai",
    "cognitiveservices.azure.com": "azure.ai.openai",
    "services.ai.azure.com": "azure.ai.inference",
    "api.anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "aiplatform.googleapis.com": "gcp.vertex_ai",
    "api.cohere.ai": "cohere",
    "api.deepseek.com": "deepseek",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral_ai",
    "api.perplexity.ai": "perplexity",
    "api.x.ai": "x_ai",
}
# The error codes for an account that has run out of credit. Retrying helps none of them.
_NO_CREDIT = re.compile(
    r"insufficient[_ ](?:quota|balance|credit)|credit_balance_exhausted|spend_limit_exceeded"
    r"|billing_(?:not_active|hard_limit_reached)|exceeded_current_quota_error",
    re.IGNORECASE,
)


class Endpoint(NamedTuple):
    base_url: str
    query: str
    """With its "?". It is kept apart, because the SDK would append a request's path to it."""
    host: str
    port: int
    provider: str
    """OpenTelemetry's name for the provider. An unknown server counts as `openai`."""

    @classmethod
    def of(cls, url: str | None) -> "Endpoint":
        parts = urlsplit(url or os.getenv("OPENAI_BASE_URL", "").strip() or _OPENAI_URL)
        # Users paste the call's whole URL from Azure's portal.
        path = parts.path.rstrip("/").removesuffix("/chat/completions")
        host = parts.hostname or ""
        known = (name for end, name in _PROVIDERS.items() if host.endswith(end))
        return cls(
            parts._replace(path=f"{path}/", query="", fragment="").geturl(),
            f"?{parts.query}" if parts.query else "",
            host,
            parts.port or (443 if parts.scheme == "https" else 80),
            next(known, "openai"),
        )


def is_openai(url: str | None) -> bool:
    """Whether this URL is the endpoint that the OPENAI_* variables are meant for."""
    if url is None:
        return True
    given, named = urlsplit(url), urlsplit(os.getenv("OPENAI_BASE_URL", "").strip())
    if given.scheme == "https" and f".{given.hostname}".endswith(".api.openai.com"):
        return True
    # The path counts too: one gateway may pass each path on to another provider.
    return given[:2] == named[:2] and given.path.rstrip("/") == named.path.rstrip("/")


def is_out_of_credit(error: object) -> bool:
    return _NO_CREDIT.search(str(error)) is not None


async def skip_retry_without_credit(response: Any) -> None:
    """An HTTP response hook. The SDK retries every 429 unless this header says not to."""
    if response.status_code == 429 and is_out_of_credit(await response.aread()):
        response.headers["x-should-retry"] = "false"
