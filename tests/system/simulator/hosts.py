"""Owners of the run: the real machine, crashing and recovering as each of its hosts does."""

from dataclasses import dataclass, field

from parl_core.machine import Machine
from parl_core.machine.commands import (
    AskAdmission,
    CheckServed,
    PublishOutcome,
    RevokeWrite,
    SetTimer,
)
from parl_orchestrator.fleet.changelog import dump_run, load_run
from parl_schemas.messages import Call, PlanRequest
from parl_schemas.records import Admit, Resume, Submit, Timer, Unserved
from tests.system.simulator.checkers import check_round_trip
from tests.system.simulator.tools import CATALOGS
from tests.system.simulator.world import Process, Violation


class Host(Process):
    """What both kinds do: read the log, keep one timer, and revoke writes."""

    def __init__(self, sim):
        self.sim, self.world = sim, sim.world
        self.machine = Machine(CATALOGS)
        self.ledger = sim.store.ledger()
        self.position = 0
        self._timer = Process()
        self._revoking = set()
        self._notified = False
        sim.log.readers.append(self)

    def notify(self):
        if not self._notified:
            self._notified = True
            self.world.after(self.world.between(0, 6), self, self._read)

    def _read(self):
        self._notified = False
        records = self.sim.log.records
        while self.alive and self.position < len(records):
            self.position += 1
            self.take(*records[self.position - 1])
        if self.alive and (run := self.machine.runs.get(self.sim.key)) and run.waiting:
            self.sim.person.look(self.machine, run)
        if self.alive:
            self.between_batches()

    def apply(self, offset, at, record):
        try:
            commands = self.machine.apply(record, offset, at)
        except Exception as error:
            raise Violation("raises", f"{error!r} at offset {offset}") from error
        if self.sim.key not in self.machine.runs:
            self._timer.alive = False
        return commands

    def carry_out(self, commands):
        for command in commands:
            if self.may_crash():
                return
            match command:
                case SetTimer():
                    self._timer.alive = False
                    self._timer = Process()
                    self.world.after(max(command.delay_ms, 0), self._timer, self._fire, command.at)
                case RevokeWrite(call=call):
                    if (call.call, call.attempt) not in self._revoking:
                        self._revoking.add((call.call, call.attempt))
                        self.world.note("revoke", call)
                        self.world.spawn(self, self._revoke(call))
                case PublishOutcome():
                    self.sim.publish(command.outcome)
                case Call():
                    self.sim.dispatched(command, self.position - 1)
                    self.send(command)
                case _:
                    self.send(command)

    def _fire(self, at):
        self.log(Timer(request_id=self.sim.request_id, at=at))

    async def _revoke(self, call):
        self.log(await self.ledger.revoke(call))
        self._revoking.remove((call.call, call.attempt))

    def may_crash(self):
        if self.alive and self.world.fault("orchestrator crashed"):
            if self.world.chance(0.5):
                self.crash()
            else:
                self.world.after(self.world.between(1, 150), self, self.crash)
        return not self.alive

    def stop(self):
        self.alive = self._timer.alive = False
        self.sim.log.readers.remove(self)


@dataclass
class Changelog:
    snapshot: dict | None = None
    marks: dict = field(default_factory=dict)
    offset: int = 0  # Replay from here.
    sent: int = 0  # The commands before this are not given again.


class FleetOwner(Host):
    def __init__(self, sim, changelog):
        super().__init__(sim)
        self._changelog = changelog
        self._stale = False
        self._sent, self.position = changelog.sent, changelog.offset
        self.world.note("new owner", f"replays from {self.position}, sent {self._sent}")
        self.machine.finished |= changelog.marks
        self.notify()
        if changelog.snapshot is not None:
            self.world.faults["(restored from a snapshot)"] += 1
            run = self.machine.runs[sim.key] = load_run(sim.key, changelog.snapshot)[0]
            self.carry_out(self.machine.restart(run, self.world.now))

    def take(self, offset, at, record):
        commands = self.apply(offset, at, record)
        if offset < self._sent:
            commands = [c for c in commands if isinstance(c, SetTimer | RevokeWrite | AskAdmission)]
        self.carry_out(commands)

    def log(self, record):
        self.sim.log.send(record)

    def send(self, command):
        sim, world = self.sim, self.world
        match command:
            case Call():
                sim.executors.send(command)
            case PlanRequest():
                sim.streams.answer(None, command)
                if world.fault("stream answered twice"):
                    sim.streams.answer(None, command)
            case AskAdmission():
                world.after(world.between(1, 30), self, self._admit, command.submit)
            case CheckServed():
                if world.fault("tool reported unserved"):
                    self.log(Unserved(request_id=sim.request_id, tool=command.tool))

    def _admit(self, submit):
        catalog = None if self.sim.outcome else self.sim.catalog
        self.log(Admit(request_id=self.sim.request_id, submit=submit, catalog=catalog))

    def between_batches(self):
        world = self.world
        if self._stale:
            return  # It writes under an epoch that nobody will trust.
        if world.chance(0.2):
            self._checkpoint()
        if self.alive and world.fault("owner went stale"):
            self._stale = True
            world.after(world.between(0, 50), None, FleetOwner, self.sim, self._changelog)
            world.after(world.between(50, 3000), self, self.stop)

    def _checkpoint(self):
        sim, changelog, machine = self.sim, self._changelog, self.machine
        run = machine.runs.get(sim.key)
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

    def crash(self):
        self.stop()
        if not self._stale:
            self.world.after(
                self.world.between(1, 700), None, FleetOwner, self.sim, self._changelog
            )


class EmbeddedHost(Host):
    def __init__(self, sim):
        super().__init__(sim)
        if sim.log.records:
            self._resume()

    def _resume(self):
        sim = self.sim
        self.world.note("new process", "replays the whole log")
        self.world.faults["(resumed from the whole log)"] += 1
        self.position = len(sim.log.records)
        for logged in sim.log.records:
            for command in self.apply(*logged):
                if isinstance(command, PublishOutcome):
                    sim.publish(command.outcome)
        sim.log.append(Resume(request_id=sim.request_id))
        if sim.submit.streamed:  # The script that streamed the plan died too, and is run again.
            self.world.spawn(self, sim.streams.from_client())

    def take(self, offset, at, record):
        if not self.may_crash():
            self.carry_out(self.apply(offset, at, record))

    def apply(self, offset, at, record):
        if offset and isinstance(record, Submit) and self.sim.key not in self.machine.runs:
            return []  # The journal keeps the name taken.
        return super().apply(offset, at, record)

    def log(self, record):
        self.sim.log.append(record)

    def send(self, command):
        if isinstance(command, Call):
            self.sim.executors.run_in(self, command)
        elif isinstance(command, PlanRequest):
            self.sim.streams.answer(self, command)

    def between_batches(self):
        pass

    def crash(self):
        self.stop()
        self.sim.outside.doubted.update(self.sim.writes)
        self.world.after(self.world.between(1, 700), None, EmbeddedHost, self.sim)
