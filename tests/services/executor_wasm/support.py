"""A host with a store of its own, and the orchestrator's side of a run."""

from contextlib import asynccontextmanager
from itertools import count

from parl_executor_wasm.host import AgentHost
from parl_executor_wasm.modules import ModuleStore
from parl_executor_wasm.steps import bounds_of
from parl_infra.sqlite.database import Database
from parl_infra.sqlite.store import SqliteStore
from parl_schemas.agents import AgentTurn, ReleaseInstance
from parl_schemas.limits import Limits
from parl_schemas.settings import Settings

_ids = count()


class Run:
    """Sends turns, and the earlier ones when it is asked for them."""

    def __init__(self, module, intent=None, **bounds):
        self.module, self.intent = module, intent or {}
        self.bounds = bounds_of(Limits(), **bounds)
        self.request_id, self.created_at = f"run-{next(_ids)}", 1
        self.events, self.digests, self.asked_from = [], [], []

    def turn(self, number, replay_from=None):
        earlier = None
        if replay_from is not None:
            earlier = [(self.events[n], self.digests[n]) for n in range(replay_from, number)]
        return AgentTurn(
            request_id=self.request_id,
            created_at=self.created_at,
            module=self.module,
            bounds=self.bounds,
            turn=number,
            event=self.events[number],
            earlier=earlier,
        )

    def next_turn(self, results=()):
        number = len(self.events)
        event = {"turn": number, "now_ns": number + 1, "seed": f"{number:032x}"}
        first = {"request_id": self.request_id, "tenant": "default", "intent": self.intent}
        self.events.append(event | ({"results": list(results)} if number else first))
        return self.turn(number)

    async def step(self, host, *results):
        answer = await host.take(self.next_turn(results))
        while answer.replay_from is not None:
            self.asked_from.append(answer.replay_from)
            answer = await host.take(self.turn(answer.turn, answer.replay_from))
        self.digests.append(answer.digest)
        return answer

    @property
    def dismissal(self):
        return ReleaseInstance(request_id=self.request_id, created_at=self.created_at)


class Bench:
    """Hosts that share a store and a folder of snapshots, as those of one machine do."""

    def __init__(self, store, folder):
        self.store, self.folder = store, folder
        self.modules = ModuleStore(store)

    def host(self, **settings):
        """The host snapshots only when told to, unless the settings give an interval."""
        settings = {"wasm_snapshot_dir": self.folder, "snapshot_interval_ms": 10**7} | settings
        return AgentHost(Settings(**settings), self.store).running()

    async def run(self, data, intent=None, **bounds):
        return Run(await self.modules.put(data), intent, **bounds)

    @property
    def snapshots(self):
        return sorted(self.folder.glob("*.snapshot"))


@asynccontextmanager
async def open_bench(folder):
    database = Database(None, "NORMAL")
    try:
        yield Bench(SqliteStore(database), folder)
    finally:
        await database.close()
