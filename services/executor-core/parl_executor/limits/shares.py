"""How executors divide a pool. The store has one record for each pool, with each one's share."""

from dataclasses import dataclass

from pydantic import Field

from parl_schemas.base import Versioned


@dataclass(slots=True)
class Share:
    held: int  # Places that this executor may be using.
    want: int  # The places in use, and one for each waiting call.
    since: int  # When the executor last got its first place, or began to wait for one.
    until: int  # When the share expires. Both times are by the store's clock.
    host: str | None = None
    cores: int | None = None

    @property
    def short(self) -> bool:
        return self.want > self.held


class PoolRecord(Versioned):
    shares: dict[str, Share] = Field(default_factory=dict)


def divide(size: int, shares: dict[str, Share]) -> dict[str, int]:
    """Max-min fairness: small demands are met in full, and the rest is split equally."""
    targets = dict.fromkeys(shares, 0)
    asking = sorted((name for name in shares if shares[name].want), key=lambda n: shares[n].want)
    while asking and shares[asking[0]].want <= size // len(asking):
        name = asking.pop(0)
        targets[name] = shares[name].want
        size -= targets[name]
    if not asking:
        return targets
    each, odd = divmod(size, len(asking))

    def precedence(name: str) -> tuple[int, int, str]:
        share = shares[name]
        if each:  # Every executor gets some, so the leftover places stay where they are.
            return -share.held, 0, name
        # Too few for all: the longest waiter gets a place, and the longest holder gives one up.
        return (1, -share.since, name) if share.held else (0, share.since, name)

    for position, name in enumerate(sorted(asking, key=precedence)):
        targets[name] = each + (position < odd)
    return targets


def auto_size(shares: dict[str, Share]) -> int:
    """The watermark for the setting `auto`. Executors on one machine count its cores once."""
    cores = sum({share.host: share.cores or 0 for share in shares.values()}.values())
    return min(1500, int(0.8 * 4 * cores))
