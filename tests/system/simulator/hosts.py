"""The real `Host`, with ports into the simulated world. Each owner of the run crashes and recovers
as an orchestrator on Kafka does, or as an embedded engine does."""

from dataclasses import dataclass, field
from functools import partial

from parl_core.machine import Machine
from parl_core.snapshots import dormant
from parl_embedded.idle_runs import IdleRuns
from parl_infra.tasks import Tasks
from parl_orchestrator.fleet.changelog import dump_run, load_run
from parl_orchestrator.forecast import Forecast
from parl_orchestrator.host import REPLAYED_EMBEDDED, REPLAYED_ON_KAFKA, Host
from parl_orchestrator.ports import Ports
from parl_schemas.agents import AppTurn
from parl_schemas.catalog import RULES
from parl_schemas.records import Resume, Submit
from tests.system.simulator.checkers import check_no_work_in_flight, check_round_trip
from tests.system.simulator.executors import Worker, delay, on_crash
from tests.system.simulator.tools import UNSERVED_MS
from tests.system.simulator.world import Process, Violation, pause


class Owner(Process):
    """It reads the log, and is all of its host's ports. It may crash before any command."""

    def __init__(self, sim):
        super().__init__(sim.world)
        self.sim, self.position = sim, 0
        self.machine, self.ledger = Machine(sim.catalogs, checked=True), sim.store.ledger()
        ports = Ports(self, self, replies=self, outcomes=self, threads=None, load_catalog=None)
        self.host = Host(self.machine, ports, self.ledger, Forecast(None), Tasks(on_crash))
        self._notified = False
        sim.log.readers.append(self)
        self.after(0, self.recover)

    def notify(self):
        if not self._notified:
            self._notified = True
            self.after(self.world.between(0, 6), self._read)

    def _read(self):
        self._notified = False
        records = self.sim.log.records
        while self.alive and self.position < len(records):
            self.position += 1
            offset, at, record = records[self.position - 1]
            try:
                self.take(record, offset, at)
            except Violation:
                raise
            except Exception as error:
                raise Violation("raises", f"{error!r} at offset {offset}") from error
        self.host.end_batch()
        if self.alive and (run := self.machine.runs.get(self.sim.key)):
            self.sim.person.look(self.machine, run)
        if self.alive:
            self.between_batches()

    def between_batches(self):
        pass

    def went_dormant(self):
        self.world.note("dormant")
        self.world.faults[f"(dormant {self.where})"] += 1
        if self.world.chance(0.5):  # Not a fault, so no checker makes allowance for it.
            self.crash()

    def inherit(self, snapshot):
        self.world.faults[f"(restored dormant {self.where})"] += 1
        self.host.dormant.inherit([(self.sim.key, snapshot)])

    def crashes(self):
        if self.alive and self.world.fault("orchestrator crashed"):
            if self.world.chance(0.5):
                self.crash()
            else:
                self.after(self.world.between(1, 150), self.crash)
        return not self.alive

    def stop(self):
        self.alive = False
        self.sim.log.readers.remove(self)

    def send_call(self, call, rank, resumed):
        if not self.crashes():
            rank(call)
            call.partition = 0
            self.sim.dispatched(call, self.position - 1 if resumed else call.offset)
            self.dispatch(call, resumed)

    def send_to_agent(self, record, resumed):
        if not self.crashes():
            self.world.note("send", record.type, getattr(record, "turn", ""))
            self.sim.agent.deploys.on_turn()
            self.dispatch_to_agent(record, resumed)

    async def before_revoke(self, call):
        call.partition = 0
        self.world.note("revoke", call)

    def send(self, reply, channels):
        """No client listens. The checkers read what is published."""

    def publish(self, outcome, channels):
        if not self.crashes():
            self.sim.publish(outcome)

    async def has(self, tenant, request_id):
        await pause(self.world.between(1, 30))
        return self.sim.outcome is not None

    async def resend(self, tenant, request_id, channel):
        return await self.has(tenant, request_id)


@dataclass
class Changelog:
    snapshot: dict | None = None
    marks: dict = field(default_factory=dict)
    offset: int = 0  # Replay from here.
    sent: int = 0  # The commands before this are not given again.


class FleetOwner(Owner):
    where = "on Kafka"

    def __init__(self, sim, changelog):
        super().__init__(sim)
        self._changelog = changelog
        self._stale = False
        self._unserved_until = {}

    def recover(self):
        changelog, key = self._changelog, self.sim.key
        self._sent, self.position = changelog.sent, changelog.offset
        self.world.note("new owner", f"replays from {self.position}, sent {self._sent}")
        self.machine.finished |= changelog.marks
        self.notify()
        if changelog.snapshot is not None and changelog.snapshot[key].startswith(dormant.PREFIX):
            self.inherit(changelog.snapshot[key])
        elif changelog.snapshot is not None:
            self.world.faults["(restored from a snapshot)"] += 1
            self.machine.runs[key] = load_run(key, changelog.snapshot)[0]
            self.host.restore(self.machine.runs[key])

    def take(self, record, offset, at):
        if offset < self._sent:
            self.host.replay(record, offset, at, REPLAYED_ON_KAFKA)
        elif not self.crashes():
            self.host.apply_in_batch(record, offset, at)

    def append(self, record):
        self.sim.log.send(record)

    def dispatch(self, call, resumed):
        self.sim.executors.send(call)

    def dispatch_to_agent(self, record, resumed):
        self.sim.executors.send_to_agent(record)

    def withdraw_call(self, call):
        if not self.crashes():
            self.sim.executors.withdraw(call)

    def send_plan_request(self, request, resumed):
        if not self.crashes():
            self.sim.streams.answer(self.world.outside, request)
            if self.world.fault("stream answered twice"):
                self.sim.streams.answer(self.world.outside, request)

    async def is_served(self, app, tool):
        if self.world.fault("tool reported unserved"):
            self._unserved_until[tool] = self.world.now + UNSERVED_MS
        return self.world.now > self._unserved_until.get(tool, 0)

    def between_batches(self):
        world = self.world
        if self._stale:
            return  # It writes under an epoch that nobody will trust.
        run = self.machine.runs.get(self.sim.key)
        if world.chance(0.6 if run and dormant.is_idle(run) else 0.2):
            self._checkpoint()
        if self.alive and world.fault("owner went stale"):
            self._stale = True
            world.outside.after(world.between(0, 50), FleetOwner, self.sim, self._changelog)
            self.after(world.between(50, 3000), self.stop)

    def _checkpoint(self):
        sim, changelog, machine = self.sim, self._changelog, self.machine
        run = self.host.peek(sim.key)
        changelog.snapshot = run and dump_run(run)
        changelog.marks = dict(machine.finished)
        if run:
            check_round_trip(run, changelog.snapshot)
        if self.world.fault("orchestrator crashed in a checkpoint"):
            self.crash()
            return
        changelog.sent = max(changelog.sent, self.position)
        # Otherwise some other run of the partition holds the marker back.
        if self.world.chance(0.7):
            changelog.offset = self.position
            if sim.named:  # Its mark expires, and from now on only admission keeps its name.
                changelog.marks = {}
                machine.finished.clear()
        if sim.key in machine.runs and self.host.may_go_dormant(sim.key):
            check_no_work_in_flight(machine, run)
            self.host.make_dormant(sim.key, changelog.snapshot[sim.key])
            self.went_dormant()

    def crash(self):
        self.stop()
        if not self._stale:
            self.world.outside.after(
                self.world.between(1, 700), FleetOwner, self.sim, self._changelog
            )


@dataclass
class File:
    """What SQLite has besides the log."""

    snapshots: dict = field(default_factory=dict)
    covered: int = 0  # How many records the snapshot covers.
    resumes: dict = field(default_factory=dict)  # Put off until a record, by that record's offset.


class EmbeddedOwner(Owner):
    where = "embedded"

    def __init__(self, sim, file):
        super().__init__(sim)
        self._file, self._idle_runs = file, IdleRuns(self.host)
        self._worker = Worker(sim, self, self.ledger)
        self._inherited = list(sim.log.records)
        self.position = len(self._inherited)

    def recover(self):
        sim = self.sim
        if not self._inherited:
            return
        if self._file.snapshots and self._file.covered == len(self._inherited):
            self.inherit(self._file.snapshots[sim.key][: dormant.HEADER_BYTES])
            return
        self._file.snapshots = {}
        self.world.note("new process", "replays the whole log")
        self.world.faults["(resumed from the whole log)"] += 1
        for offset, at, record in self._inherited:
            if offset in self._file.resumes:
                resume, resumed_at = self._file.resumes[offset]
                self.machine.runs[sim.key].offset = -1  # It has no offset of its own here.
                self.host.replay(resume, offset - 1, resumed_at, REPLAYED_EMBEDDED)
            if self._is_logged(record, offset):
                self.host.replay(record, offset, at, REPLAYED_EMBEDDED)
        if self.alive:
            sim.log.append(Resume(request_id=sim.request_id, rules=RULES))
        if sim.submit.streamed:  # The script that streamed the plan died too, and is run again.
            self.spawn(sim.streams.from_client)

    def _is_logged(self, record, offset):
        """SQLite keeps a finished run's name taken, so no later submit gets into its log."""
        return not (offset and isinstance(record, Submit) and not self.host.has(self.sim.key))

    def take(self, record, offset, at):
        if not self.crashes() and self._is_logged(record, offset):
            self._commit([record], offset)
            self.host.apply_in_batch(record, offset, at)

    def between_batches(self):
        run = self.machine.runs.get(self.sim.key)
        if self._idle_runs.scan() or (self.world.chance(0.6) and self._idle_runs.scan()):
            check_no_work_in_flight(self.machine, run)
            self._commit([], self.position)
            self.went_dormant()

    def _commit(self, records, offset):
        file = self._file
        if (dormancy := self._idle_runs.before_commit(records)) is None:
            return
        file.snapshots |= dormancy.snapshots
        file.covered = offset
        if dormancy.resumes:
            (file.resumes[offset],) = dormancy.resumes
        woken = {key: file.snapshots.pop(key) for key in dormancy.woken}
        self._idle_runs.after_commit(
            dormancy, woken, lambda resume, at: self.host.apply(resume, offset - 1, at)
        )

    def append(self, record):
        self.sim.log.append(record)

    def dispatch(self, call, resumed):
        self.after(delay(self.world), partial(self._worker.take, call, suspect=resumed))

    def dispatch_to_agent(self, record, resumed):
        suspect = resumed or (isinstance(record, AppTurn) and record.earlier is not None)
        self._worker.take_turn(record, self.sim.agent.deploys.codes[0], suspect)

    def withdraw_call(self, call):
        self._worker.executor.withdraw(call.withdrawal())

    def send_plan_request(self, request, resumed):
        if not self.crashes():
            self.sim.streams.answer(self, request)

    async def is_served(self, app, tool):
        return True

    def crash(self):
        self.stop()
        self.sim.outside.doubted.update(self.sim.writes)
        self.world.outside.after(self.world.between(1, 700), EmbeddedOwner, self.sim, self._file)
