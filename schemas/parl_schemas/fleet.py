"""Records on the catalog topic that describe the fleet's current state. Unlike catalog entries, no
run is pinned to them, and each replaces the previous record with its name."""

from typing import Literal

from pydantic import Field, PositiveInt

from parl_schemas.base import Versioned


class Serving(Versioned):
    """Which versions of an app have a live executor."""

    type: Literal["serving"] = "serving"
    app: str
    live: list[str]
    """The names of those versions' catalog entries."""
    history: list[str]
    """The entry names of the app's recent versions, in the order that they first ran. The last live
    one counts as the newest, however often an older one restarts."""

    @property
    def name(self) -> str:
        return f"serving:{self.app}"


class Routing(Versioned):
    """How many partitions the fleet uses, whatever its topics have."""

    type: Literal["routing"] = "routing"
    partitions: PositiveInt
    earlier: list[PositiveInt] = Field(default_factory=list)
    """The partition counts before each growth. A run's log may begin under any of them."""

    @property
    def name(self) -> str:
        return "routing"


class Loss(Versioned):
    """A consumer found that Kafka no longer has records which it had not yet read."""

    type: Literal["loss"] = "loss"
    topic: str
    partition: int
    wanted: int
    """The offset that the consumer asked for."""
    found: int
    """The nearest offset that Kafka has."""
    at: int
    certain: bool = True
    """False if the consumer had never read this partition, so the records may not have mattered."""

    @property
    def name(self) -> str:
        return f"loss:{self.topic}:{self.partition}"

    @property
    def text(self) -> str:
        low, high = sorted((self.wanted, self.found))
        return f"Kafka lost the records {low} to {high - 1} of {self.topic}[{self.partition}]"


class CutOff(Versioned):
    """A member of a group has lost its subscription on Redis, but is alive."""

    type: Literal["cut_off"] = "cut_off"
    group: str
    subscription: str

    @property
    def name(self) -> str:
        return f"cut_off:{self.group}"
