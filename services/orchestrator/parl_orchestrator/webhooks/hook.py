"""One webhook: which notices it wants, an attempt at sending one, and when to try again.

The wait after a failure is as long as the event is old. That doubles like any back-off, but needs
no count of attempts, so whichever process takes a notice over keeps the same pace.
"""

import asyncio
import logging
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus

from parl_infra.environment import expand_variables
from parl_infra.extras import needs_extra
from parl_infra.retry_after import retry_after_ms
from parl_infra.tasks import now_ms
from parl_orchestrator.webhooks.message import EVENTS, body_of, headers_of, read_key
from parl_schemas.errors import ConfigError
from parl_schemas.messages import Notice
from parl_schemas.settings import Settings

with needs_extra("a webhook", "http"):
    import aiohttp
    from yarl import URL

log = logging.getLogger("parl")

MAX_IN_FLIGHT = 8  # Requests to one address, from one process.
_LONGEST_WAIT_MS = 3_600_000
_GRACE_MS = 3000


class Hook:
    def __init__(self, name: str, settings: Settings, session: aiohttp.ClientSession) -> None:
        self.name = name
        self.table = settings.webhooks[name]
        where = f"{settings.where('webhooks')}.{name}"
        self._url = _read_url(f"{where}.url", self.table.url)
        secrets, _ = expand_variables(f"{where}.secret", self.table.secret)
        self._keys = [read_key(f"{where}.secret", secret) for secret in secrets.split()]
        self._session = session
        self._failing = False

    def wants(self, notice: Notice) -> bool:
        events, tenants = self.table.events, self.table.tenants
        return (
            (notice.to is None or self.name in notice.to)
            and (events is None or EVENTS[notice.kind] in events)
            and (tenants is None or notice.tenant in tenants)
        )

    def backoff_ms(self, notice: Notice) -> int:
        wait = max(min(now_ms() - notice.at, _LONGEST_WAIT_MS), self.table.backoff_ms)
        return int(wait * random.uniform(1, 1.25))

    async def attempt(self, notice: Notice) -> int | None:
        """How many ms to wait before the next attempt, or None if there is to be none."""
        status = asked_ms = 0
        try:
            status, asked_ms = await self._post(notice)
            cause = f"HTTP {status}"
        except TimeoutError:
            cause = f"no answer in {self.table.timeout_ms:,} ms"
        except (aiohttp.ClientError, OSError, ValueError) as error:
            cause = type(error).__name__  # Its text may hold the URL, and so a token.
        was_failing, self._failing = self._failing, not 200 <= status < 300
        if not self._failing:
            return None
        left_ms = notice.at + self.table.give_up_ms - now_ms()
        if status == HTTPStatus.GONE or left_ms <= 0:
            text = "webhook %s: gave up on %s of run %s: %s"
            log.error(text, self.name, EVENTS[notice.kind], notice.key, cause)
            return None
        if not was_failing:
            log.warning("webhook %s failed, and will be tried again: %s", self.name, cause)
        return min(max(self.backoff_ms(notice), asked_ms), left_ms)

    async def _post(self, notice: Notice) -> tuple[int, int]:
        """The reply's status and its Retry-After. Its body is not read."""
        body = body_of(notice)
        headers = headers_of(f"msg_{notice.id}", now_ms() // 1000, body, self._keys)
        async with (
            asyncio.timeout(self.table.timeout_ms / 1000),
            self._session.post(
                self._url, data=body, headers=headers, allow_redirects=False
            ) as reply,
        ):
            return reply.status, retry_after_ms(reply.headers) or 0


def _read_url(where: str, text: str) -> URL:
    filled = expand_variables(where, text)[0] if "$" in text else text
    with suppress(ValueError):
        url = URL(filled)
        if url.scheme in ("http", "https") and url.host and url.port and " " not in filled:
            return url
    raise ConfigError(f"{where}: expected a URL that starts with https:// or http://")


def grace_s(settings: Settings) -> float:
    """How long a stopping process waits for answers. The next process resends the unanswered."""
    return min(settings.drain_timeout_ms, _GRACE_MS) / 1000


@asynccontextmanager
async def open_hooks(settings: Settings) -> AsyncIterator[list[Hook]]:
    # No shared limit, which one silent address could use up; no cookies from one for another.
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
    ) as session:
        yield [Hook(name, settings, session) for name in settings.webhooks]
