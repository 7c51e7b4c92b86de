"""URLs in settings. No error quotes one, since it may hold a password."""

from typing import Annotated
from urllib.parse import SplitResult, urlsplit

from pydantic import AfterValidator


def split(url: str) -> SplitResult | None:
    """The URL's parts, or None if it is invalid."""
    try:
        parts = urlsplit(url)
        return None if parts.port == 0 else parts
    except ValueError:
        return None


def _http(url: str) -> str:
    parts = split(url)
    if parts is None or parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("expected a URL such as http://127.0.0.1:8000/v1")
    return url


HttpUrl = Annotated[str, AfterValidator(_http)]
