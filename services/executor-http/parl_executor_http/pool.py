"""The connections that all HTTP tools of a process share. A request is sent at most once.

aiohttp, not httpx, whose pool looks at every connection for every request: with 300 in flight
on loopback, a request took 0.2 ms of CPU with aiohttp 3.14 and 11 ms with httpx 0.29.
"""

import asyncio
import math
from contextlib import suppress

import aiohttp
from yarl import URL

from parl_executor_http.endpoint import Request

# Under the 5 s after which uvicorn, Node and Apache close an idle connection. A write that is sent
# just as the server closes would be in doubt.
_KEEP_ALIVE_S = 4


class NotSent(Exception):
    """No connection was made, so the server has seen nothing."""


class NoReply(Exception):
    """The server may have seen the request."""


class ConnectionPool:
    def __init__(self, connect_timeout_ms: int) -> None:
        self._connect_s = connect_timeout_ms / 1000
        # No limit: the gates set one, and a queue here would use up a call's time-out.
        self._connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_S)
        self._session = aiohttp.ClientSession(
            connector=self._connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            middlewares=[_never_resend],
            headers={"User-Agent": "parl"},
            skip_auto_headers=["Content-Type"],
            max_field_size=65_536,  # Real Content-Security-Policy headers pass the usual 8 kB.
        )

    async def send(self, request: Request, timeout_ms: int) -> aiohttp.ClientResponse:
        """Returns once the headers have arrived. The caller releases the response."""
        # Connecting times out before the attempt does, so the request is known to be unsent.
        timeout = _timeout(min(self._connect_s, 0.8 * timeout_ms / 1000))
        return await self._session.request(
            request.method,
            request.url,
            headers=request.headers,
            data=request.body,
            allow_redirects=False,
            timeout=timeout,
        )

    async def warm(self, origin: str) -> None:
        """Takes an idle connection, or makes one, and puts it back. Nothing is sent."""
        request = aiohttp.ClientRequest("GET", URL(origin), loop=asyncio.get_running_loop())
        with suppress(aiohttp.ClientError, OSError):  # The call itself will say what is wrong.
            connection = await self._connector.connect(request, [], _timeout(self._connect_s))
            connection.release()

    async def close(self) -> None:
        await self._session.close()


def _timeout(seconds: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=None, connect=seconds, ceil_threshold=math.inf)


async def _never_resend(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Replaces aiohttp's errors, on which it would resend a GET, PUT or DELETE by itself."""
    try:
        return await send(request)
    except aiohttp.ConnectionTimeoutError:
        raise NotSent("connecting timed out") from None
    except aiohttp.ClientConnectorError as error:  # DNS, TCP and TLS.
        raise NotSent(f"{type(error.os_error).__name__}: {error.os_error}") from None
    except aiohttp.ClientResponseError:  # Its text quotes the URL and a part of the reply.
        raise NoReply("the reply is not valid HTTP") from None
    except (aiohttp.ClientError, OSError) as error:
        raise NoReply(f"the connection was lost ({type(error).__name__})") from None
