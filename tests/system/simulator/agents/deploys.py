"""Changes of the agent's code while its run is live. On a fleet, two versions serve for a time."""

from tests.system.simulator.agents.code import Code
from tests.system.simulator.agents.programs import VERSIONS


class Deploys:
    def __init__(self, sim, program, copies):
        self.codes = [Code()] * copies  # What each executor runs, or will when it next starts.
        self._sim, self._world, self._program = sim, sim.world, program
        self._has_altered = False

    def on_turn(self):
        world = self._world
        if not self._program.shows_order and world.fault("deploy added or dropped reads"):
            version = world.random.choice([v for v in VERSIONS if v != self.codes[0].version])
            self._roll_out(0, world.random.choice((20, 200, 1500)), version=version)

    def on_logged_write(self, tag):
        world = self._world
        may_alter = tag in self._program.sure_writes and not self._has_altered
        if may_alter and world.fault("deploy altered a write"):
            self._has_altered = True
            self._roll_out(0, 30, altered=tag)
            self._roll_out(100, 3000, altered=None)

    def _roll_out(self, soonest, latest, **change):
        for index in range(len(self.codes)):
            self._world.outside.after(
                self._world.between(soonest, latest), self._replace, index, change
            )

    def _replace(self, index, change):
        self.codes[index] = code = self.codes[index]._replace(**change)
        self._world.note("deploy", f"executor {index}", code)
        if not self._sim.embedded:
            self._sim.executors.replace_code(index)
            return
        for owner in list(self._sim.log.readers):
            owner.crash()
