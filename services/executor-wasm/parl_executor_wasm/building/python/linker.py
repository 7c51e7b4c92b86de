"""Joins core instances that share one memory into one module with no imports.

Only reachable code is kept. A global that no reachable code sets becomes a constant. That covers
nearly all globals, as dynamic linking keeps each address in one. Data and tables then have fixed
offsets, which wasmtime needs in order to share them between instances by copy-on-write.
"""

from collections.abc import Iterator
from functools import cached_property

from parl_executor_wasm.binary import (
    I32,
    Export,
    Global,
    Id,
    Kind,
    Malformed,
    Reader,
    Section,
    entries,
    sized,
    sleb,
    uleb,
    vector,
    write_export,
    write_limits,
    write_sections,
)
from parl_executor_wasm.building.python import instructions as ops
from parl_executor_wasm.building.python.component import Exports, Instance, Symbol


def link(instances: list[Instance], exports: Exports) -> bytes:
    return _Linker(instances, exports).module()


class _Parts:
    """An instance's own definitions."""

    def __init__(self, instance: Instance) -> None:
        sections = instance.sections
        if any(section.id == Id.START for section in sections):
            raise Malformed("a module has not been initialised")
        self.types = entries(sections, Id.TYPE, _function_type)
        self.signatures = entries(sections, Id.FUNCTION, Reader.uleb)
        self.bodies = entries(sections, Id.CODE, Reader.sized)
        self.globals = entries(sections, Id.GLOBAL, Reader.global_)
        self.tables = entries(sections, Id.TABLE, lambda r: r.take(1) + write_limits(r.limits()))
        self.elements = entries(sections, Id.ELEMENT, _element)


def _function_type(reader: Reader) -> bytes:
    start = reader.at
    reader.type_group()
    return reader.data[start : reader.at]


def _element(reader: Reader) -> tuple[int, bytes, list[int]]:
    """The table, the offset and the functions of a segment."""
    form = reader.uleb()
    if form not in (0, 2):
        raise Malformed(f"an element segment has the unsupported form {form}")
    table = reader.uleb() if form else 0
    offset = reader.constant()
    reader.take(1 if form else 0)
    return table, offset, reader.vector(Reader.uleb)


class _Linker:
    def __init__(self, instances: list[Instance], exports: Exports) -> None:
        self._parts = {instance: _Parts(instance) for instance in instances}
        self._exports = exports
        self._types: dict[bytes, int] = {}
        self._functions: dict[Symbol, int] = {}
        self._variables: dict[Symbol, int] = {}
        self._uses: dict[Symbol, list[ops.Use]] = {}
        tables = [
            Symbol(i, at) for i, parts in self._parts.items() for at in range(len(parts.tables))
        ]
        self._tables = {symbol: index for index, symbol in enumerate(tables)}

    def module(self) -> bytes:
        self._reach()
        code = vector(sized(self._rewrite(function)) for function in self._functions)
        signatures = vector(
            uleb(self._type(instance, self._parts[instance].signatures[at]))
            for instance, at in self._functions
        )
        variables = map(self._global, self._variables)
        return write_sections(
            [
                Section(Id.TYPE, vector(self._types)),
                Section(Id.FUNCTION, signatures),
                Section(Id.TABLE, vector(self._parts[i].tables[at] for i, at in self._tables)),
                self._only(Id.MEMORY),
                Section(Id.GLOBAL, vector(bytes([g.type, 1]) + g.initial for g in variables)),
                Section(Id.EXPORT, vector(self._written_exports())),
                Section(Id.ELEMENT, vector(self._written_elements())),
                Section(Id.CODE, code),
                self._only(Id.DATA),
            ]
        )

    @cached_property
    def _segments(self) -> list[tuple[Symbol, bytes, list[Symbol]]]:
        return [
            (
                instance.spaces[Kind.TABLE][table],
                self._constant(instance, offset),
                [instance.spaces[Kind.FUNCTION][index] for index in functions],
            )
            for instance, parts in self._parts.items()
            for table, offset, functions in parts.elements
        ]

    def _reach(self) -> None:
        """Numbers the reachable functions, and the globals that they set."""
        waiting = [symbol for kind, symbol in self._exports.values() if kind == Kind.FUNCTION]
        waiting += (function for _, _, functions in self._segments for function in functions)
        while waiting:
            function = waiting.pop()
            if function in self._functions:
                continue
            self._functions[function] = len(self._functions)
            instance, at = function
            self._uses[function] = ops.uses(self._parts[instance].bodies[at])
            for use in self._uses[function]:
                if use.op in ops.CALLS:
                    waiting.append(instance.spaces[Kind.FUNCTION][use.target])
                elif use.op == ops.GLOBAL_SET:
                    variable = instance.spaces[Kind.GLOBAL][use.target]
                    self._variables.setdefault(variable, len(self._variables))

    def _rewrite(self, function: Symbol) -> bytes:
        instance, at = function
        body, pieces, copied = self._parts[instance].bodies[at], [], 0
        for use in self._uses[function]:
            pieces += [body[copied : use.start], self._instruction(instance, use)]
            copied = use.end
        return b"".join([*pieces, body[copied:]])

    def _instruction(self, instance: Instance, use: ops.Use) -> bytes:
        op, spaces = bytes([use.op]), instance.spaces
        if use.op in ops.CALLS:
            return op + uleb(self._functions[spaces[Kind.FUNCTION][use.target]])
        if use.op in ops.INDIRECT_CALLS:
            table = self._tables[spaces[Kind.TABLE][use.table]]
            return op + uleb(self._type(instance, use.target)) + uleb(table)
        if use.op in ops.BLOCKS:
            return op + sleb(self._type(instance, use.target))
        symbol = spaces[Kind.GLOBAL][use.target]
        if symbol in self._variables:
            return op + uleb(self._variables[symbol])
        return self._global(symbol).initial[:-1]

    def _type(self, instance: Instance, index: int) -> int:
        return self._types.setdefault(self._parts[instance].types[index], len(self._types))

    def _global(self, symbol: Symbol) -> Global:
        found = self._parts[symbol.instance].globals[symbol.position]
        if found.type != I32:
            return found
        return found._replace(initial=self._constant(symbol.instance, found.initial))

    def _constant(self, instance: Instance, expression: bytes) -> bytes:
        """Folds an address, which may be a base plus an offset, into one constant."""
        reader, total = Reader(expression), 0
        while (op := reader.byte()) != ops.END:
            if op == ops.I32_CONST:
                total += reader.sleb()
            elif op == ops.GLOBAL_GET:
                base = self._global(instance.spaces[Kind.GLOBAL][reader.uleb()])
                total += Reader(base.initial, 1).sleb()
            elif op != ops.I32_ADD:
                raise Malformed(f"an address has the unsupported instruction {op:#x}")
        return bytes([ops.I32_CONST]) + sleb(total) + bytes([ops.END])

    def _only(self, id: Id) -> Section:
        """Initialising the component moved all data into the module that has the memory."""
        found = [s for instance in self._parts for s in instance.sections if s.id == id]
        if len(found) != 1:
            raise Malformed(f"{len(found)} modules have a {id.name.lower()} section")
        return found[0]

    def _written_exports(self) -> Iterator[bytes]:
        for name, (kind, symbol) in self._exports.items():
            index = self._functions[symbol] if kind == Kind.FUNCTION else 0
            yield write_export(Export(name, kind, index))

    def _written_elements(self) -> Iterator[bytes]:
        for table, offset, functions in self._segments:
            indices = vector(uleb(self._functions[function]) for function in functions)
            yield b"\x02" + uleb(self._tables[table]) + offset + b"\x00" + indices
