"""The run's log. Records reach it in the wire format, perhaps late and perhaps twice."""

from parl_schemas.codec import encode, read_logged
from parl_schemas.records import Logged


class Log:
    def __init__(self, world):
        self.records = []
        self.readers = []
        self._world = world

    def append(self, record):
        if self._world.is_over:
            return
        offset = len(self.records)
        self.records.append(Logged(offset, self._world.now, read_logged(encode(record))))
        self._world.note(f"log {offset}", record)
        for reader in self.readers:
            reader.notify()

    def send(self, record, in_order=False):
        world = self._world
        if not in_order and world.fault("record delayed"):
            world.outside.after(world.between(1, 800), self.append, record)
        else:
            self.append(record)
        if world.fault("record duplicated"):
            late = world.between(0, world.random.choice((10, 200, 2000)))
            world.outside.after(late, self.append, record)
