"""Reading a component's core instances, and which of them supplies each import."""

from dataclasses import dataclass, field
from typing import NamedTuple

from parl_executor_wasm.binary import Id, Kind, Malformed, Reader, Section, entries, read_sections

_MODULE, _INSTANCE, _ALIAS, _CANONICAL = 1, 2, 6, 8


class Symbol(NamedTuple):
    """A function, table, memory or global, by the instance that defines it."""

    instance: "Instance"
    position: int  # Among the instance's own definitions of that kind, imports not counted.


Exports = dict[str, tuple[Kind, Symbol]]

_DEFINED_IN = {
    Kind.FUNCTION: Id.FUNCTION,
    Kind.TABLE: Id.TABLE,
    Kind.MEMORY: Id.MEMORY,
    Kind.GLOBAL: Id.GLOBAL,
}


@dataclass(eq=False)
class Instance:
    """A core module whose imports are resolved."""

    sections: list[Section]
    spaces: dict[Kind, list[Symbol]] = field(default_factory=dict)
    """For each kind, the symbol that each index in the module's code refers to."""
    exports: Exports = field(default_factory=dict)

    @classmethod
    def of(cls, module: bytes, supplied: dict[str, Exports]) -> "Instance":
        self = cls(read_sections(module), {kind: [] for kind in _DEFINED_IN})
        for wanted in entries(self.sections, Id.IMPORT, Reader.import_):
            kind, symbol = supplied[wanted.module][wanted.name]
            self.spaces[kind].append(symbol)
        for kind, id in _DEFINED_IN.items():
            count = sum(Reader(s.body).uleb() for s in self.sections if s.id == id)
            self.spaces[kind] += (Symbol(self, position) for position in range(count))
        for export in entries(self.sections, Id.EXPORT, Reader.export):
            kind = Kind(export.kind)
            self.exports[export.name] = (kind, self.spaces[kind][export.target])
        return self

    def redirect(self, functions: Exports) -> None:
        """Rebinds each function import whose `module/name` is a key of `functions`."""
        imports = entries(self.sections, Id.IMPORT, Reader.import_)
        for index, wanted in enumerate(each for each in imports if each.kind == Kind.FUNCTION):
            if found := functions.get(f"{wanted.module}/{wanted.name}"):
                self.spaces[Kind.FUNCTION][index] = found[1]

    def wrap(self, name: str, functions: Exports) -> None:
        """If the module defines the function `name`, sends its own calls to `functions[name]`."""
        if name in self.exports:
            own, wrapper = self.exports[name][1], functions[name][1]
            space = self.spaces[Kind.FUNCTION]
            space[:] = [wrapper if symbol == own else symbol for symbol in space]


def read_instances(component: bytes) -> list[Instance]:
    """The core instances in order of creation. The component must have no imports."""
    modules: list[bytes] = []
    instances: list[Instance] = []
    bundles: list[Exports] = []  # The component's own index space of core instances.
    items: dict[int, list[Symbol]] = {kind: [] for kind in Kind}

    def instance(reader: Reader) -> None:
        if reader.byte() == 0:
            module = modules[reader.uleb()]
            given = reader.vector(lambda r: (r.name(), r.byte(), r.uleb()))
            instances.append(Instance.of(module, {name: bundles[at] for name, _, at in given}))
            bundles.append(instances[-1].exports)
        else:
            listed = reader.vector(lambda r: (r.name(), Kind(r.byte()), r.uleb()))
            bundles.append({name: (kind, items[kind][at]) for name, kind, at in listed})

    def alias(reader: Reader) -> None:
        if reader.byte() != 0 or reader.byte() not in items or reader.byte() != 1:
            raise Malformed("the component has an alias that is not of a core export")
        kind, symbol = bundles[reader.uleb()][reader.name()]
        items[kind].append(symbol)

    for section in read_sections(component):
        if section.id == _MODULE:
            modules.append(section.body)
        elif section.id in (_INSTANCE, _ALIAS):
            Reader(section.body).vector(instance if section.id == _INSTANCE else alias)
        elif section.id == _CANONICAL and section.body[:2] != b"\x01\x00":
            # Anything but a lone `lift` might define a core function, and shift the indices.
            raise Malformed("the component calls out to its host")
    return instances
