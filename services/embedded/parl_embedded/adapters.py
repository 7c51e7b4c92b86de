"""The host's ports in one process. `LocalOrchestrator` itself is the `Log`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from parl_executor.agent_instances import AgentInstances
from parl_executor.executor import Executor
from parl_executor_wasm.lazy_host import LazyAgentHost
from parl_infra.sqlite.run_log import RunLog
from parl_infra.tasks import Crash, Tasks
from parl_planner.planner import Planner
from parl_schemas.agents import AgentTurn, AppTurn, ReleaseInstance
from parl_schemas.base import run_key
from parl_schemas.messages import Call, Notice, PlanRequest, Reply
from parl_schemas.outcomes import Outcome
from parl_schemas.records import RunRecord


class LocalDispatcher:
    def __init__(
        self,
        executor: Executor,
        planner: Planner,
        agents: LazyAgentHost,
        instances: AgentInstances,
        append: Callable[[RunRecord], None],
        crash: Crash,
    ) -> None:
        self.executor = executor
        self.instances = instances
        self.on_notice: Callable[[Notice], None] | None = None
        self.work = Tasks(crash)
        self.releases = Tasks(crash)  # Apart from `work`, which `drain` cancels.
        self._planner = planner
        self._agents = agents
        self._append = append

    def send_call(self, call: Call, rank: Callable[[Call], None], resumed: bool) -> None:
        self.executor.submit(call, self._log_result, fill_path_ms=rank, suspect=resumed)

    def withdraw_call(self, call: Call) -> None:
        self.executor.withdraw(call.withdrawal())

    async def before_revoke(self, call: Call) -> None:
        """The executor has had the withdrawal already."""

    def send_plan_request(self, request: PlanRequest, resumed: bool) -> None:
        answer = partial(self._planner.answer, request)
        self.work.spawn(answer() if request.kind == "stop" else self._run(request, resumed, answer))

    def send_to_agent(self, record: AgentTurn | AppTurn | ReleaseInstance, resumed: bool) -> None:
        if isinstance(record, AppTurn):
            # A replay is asked for anew by each process, so it never comes as `resumed`.
            self.instances.submit(record, self._log_result, resumed or record.earlier is not None)
        elif isinstance(record, AgentTurn):
            self.work.spawn(self._run(record, resumed, partial(self._take_turn, record)))
        elif record.agent is not None:
            self.instances.release(record)
        else:
            self.releases.spawn(self._agents.release(record))

    def send_notice(self, notice: Notice) -> None:
        if self.on_notice is not None:
            self.on_notice(notice)

    async def is_served(self, app: str, tool: str) -> bool:
        return True  # The executor itself logs `Unserved` for a tool that it lacks.

    async def _take_turn(self, turn: AgentTurn) -> None:
        self._log_result(await self._agents.take(turn))

    async def _run(
        self, record: PlanRequest | AgentTurn, resumed: bool, work: Callable[[], Awaitable[None]]
    ) -> None:
        name = record.type if resumed else None  # A run has one of each type at a time.
        self._log_result(await self.executor.poison_detector.run(record, name, work))

    def _log_result(self, record: RunRecord | None) -> None:
        if record is not None:
            self._append(record)


@dataclass(frozen=True, slots=True)
class LocalReplies:
    """The process has one client, which gets every reply."""

    deliver: Callable[[Reply], None]

    def send(self, reply: Reply, channels: tuple[str, ...]) -> None:
        self.deliver(reply)


@dataclass(slots=True)
class SqliteOutcomes:
    run_log: RunLog
    commit: Callable[[Outcome], None]
    deliver: Callable[[Reply], None]
    on_ended: Callable[[Outcome], None] | None = None

    def publish(self, outcome: Outcome, channels: tuple[str, ...]) -> None:
        self.commit(outcome)
        if self.on_ended is not None:
            self.on_ended(outcome)
        self.deliver(outcome)

    async def has(self, tenant: str, request_id: str) -> bool:
        return await self.load(tenant, request_id) is not None

    async def load(self, tenant: str, request_id: str) -> Outcome | None:
        stored = await self.run_log.find(run_key(tenant, request_id), adopt=False)
        return stored.outcome if stored else None

    async def resend(self, tenant: str, request_id: str, channel: str) -> bool:
        if (outcome := await self.load(tenant, request_id)) is not None:
            self.deliver(outcome)
        return outcome is not None
