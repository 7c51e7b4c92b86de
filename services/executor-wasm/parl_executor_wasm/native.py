"""wasmtime's C API, and all use of wasmtime-py's private names.

wasmtime-py can't pause a call, and its overhead for a call is several times a small step's cost.
Here pointers are plain integers. Only functions that may take long release the GIL, since a thread
waits up to 5 ms to get the GIL back.
"""

import ctypes
from collections.abc import Generator
from ctypes import addressof, c_bool, c_char_p, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any, NamedTuple

import wasmtime
from wasmtime import _ffi as ffi

_GIL, _NO_GIL = ctypes.PyDLL(str(ffi.filename)), ctypes.CDLL(str(ffi.filename))
_P = c_void_p


def _bind(library: ctypes.CDLL, name: str, result: Any, *parameters: Any) -> Any:
    function = library[name]
    function.restype, function.argtypes = result, parameters
    return function


_store_new = _bind(_GIL, "wasmtime_store_new", _P, _P, _P, _P)
_store_context = _bind(_GIL, "wasmtime_store_context", _P, _P)
_store_limiter = _bind(_GIL, "wasmtime_store_limiter", None, _P, *[c_int64] * 5)
_store_delete = _bind(_NO_GIL, "wasmtime_store_delete", None, _P)
_set_deadline = _bind(_GIL, "wasmtime_context_set_epoch_deadline", None, _P, c_uint64)
_pause_at_deadline = _bind(
    _GIL, "wasmtime_context_epoch_deadline_async_yield_and_update", None, _P, c_uint64
)
_instance_new = _bind(_NO_GIL, "wasmtime_instance_new", _P, _P, _P, _P, c_size_t, _P, _P)
_export = _bind(_GIL, "wasmtime_instance_export_get", c_bool, _P, _P, c_char_p, c_size_t, _P)
_memory_data = _bind(_GIL, "wasmtime_memory_data", _P, _P, _P)
_memory_size = _bind(_GIL, "wasmtime_memory_data_size", c_size_t, _P, _P)
_memory_grow = _bind(_GIL, "wasmtime_memory_grow", _P, _P, _P, c_uint64, _P)
_global_get = _bind(_GIL, "wasmtime_global_get", None, _P, _P, _P)
_global_set = _bind(_GIL, "wasmtime_global_set", _P, _P, _P, _P)
_call = _bind(_GIL, "wasmtime_func_call_async", _P, _P, _P, _P, c_size_t, _P, c_size_t, _P, _P)
_poll = _bind(_NO_GIL, "wasmtime_call_future_poll", c_bool, _P)
_call_delete = _bind(_GIL, "wasmtime_call_future_delete", None, _P)
_increment_epoch = _bind(_GIL, "wasmtime_engine_increment_epoch", None, _P)

_EXTERN, _OF_EXTERN = ffi.wasmtime_extern_t, vars(ffi.wasmtime_extern_t)["of"].offset
_VALUE_BYTES, _OF_VALUE = ctypes.sizeof(ffi.wasmtime_val_t), vars(ffi.wasmtime_val_t)["of"].offset
_WORDS, _WORD = _VALUE_BYTES // 4, _OF_VALUE // 4  # A value of zeros is an i32.
_Values = ctypes.c_uint32 * (5 * _WORDS)  # A result, and four arguments.
_Outcome = c_void_p * 2  # A trap, and an error.
_WIDTHS = (4, 8, 4, 8, 16)  # Of i32, i64, f32, f64 and v128, by the C API's number for each.
_WINCH = 2
_NEVER = 1 << 62
_MAX_TABLES, _MAX_TABLE_ELEMENTS = 16, 100_000


class Trapped(Exception):
    def __init__(self, message: str, code: wasmtime.TrapCode | None = None) -> None:
        super().__init__(message)
        self.code = code


class Handle(NamedTuple):
    address: int
    owner: object  # Keeps the bytes at that address alive.


def address_of(managed: wasmtime.Engine | wasmtime.Module) -> int:
    return addressof(managed.ptr().contents)


def set_fiber_stack(config: wasmtime.Config, size: int) -> None:
    ffi.wasmtime_config_async_stack_size_set(config.ptr(), size)


def use_winch(config: wasmtime.Config) -> None:
    ffi.wasmtime_config_strategy_set(config.ptr(), _WINCH)


def tick(engine: int) -> None:
    """Makes every running call pause at its next loop or function entry."""
    _increment_epoch(engine)


def _failure(trap: int | None, error: int | None) -> Trapped:
    if trap:
        found = wasmtime.Trap._from_ptr(ctypes.cast(trap, ctypes.POINTER(ffi.wasm_trap_t)))
        return Trapped(found.message, found.trap_code)
    pointer = ctypes.cast(error or 0, ctypes.POINTER(ffi.wasmtime_error_t))
    return Trapped(str(wasmtime.WasmtimeError._from_ptr(pointer)))


class Sandbox:
    """A wasmtime store with one instance. Use it from one thread at a time, and not once closed."""

    __slots__ = ("_context", "_instance", "_outcome", "_store", "_values")

    def __init__(self, engine: int, module: int, memory_limit: int) -> None:
        self._store = _store_new(engine, None, None)
        self._context = context = _store_context(self._store)
        self._instance = ffi.wasmtime_instance_t()
        self._values, self._outcome = _Values(), _Outcome()
        _store_limiter(self._store, memory_limit, _MAX_TABLE_ELEMENTS, 1, _MAX_TABLES, 1)
        _set_deadline(context, _NEVER)  # The module has no start section, so this ends.
        error = _instance_new(context, module, None, 0, addressof(self._instance), self._outcome)
        if error or self._outcome[0]:
            self.close()
            raise _failure(self._outcome[0], error)
        _pause_at_deadline(context, 1)

    def close(self) -> None:
        store, self._store, self._context = self._store, None, None
        if store is not None:
            _store_delete(store)

    def export(self, name: bytes) -> Handle:
        found = _EXTERN()
        address = addressof(found)
        if not _export(self._context, addressof(self._instance), name, len(name), address):
            raise KeyError(name)
        return Handle(address + _OF_EXTERN, found)

    def call(self, function: Handle, results: int, *arguments: int) -> Generator[None, None, int]:
        """Calls a function of i32s. Yields at each tick, may change threads, stops if closed."""
        values, outcome = self._values, self._outcome
        values[_WORDS + _WORD : _WORDS * (len(arguments) + 1) : _WORDS] = [*arguments]
        outcome[0] = outcome[1] = None
        result, trap = addressof(values), addressof(outcome)
        _set_deadline(self._context, 1)
        given = result + _VALUE_BYTES
        future = _call(
            self._context, function.address, given, len(arguments), result, results, trap, trap + 8
        )
        try:
            while not _poll(future):
                yield
        finally:
            _call_delete(future)
        if outcome[0] or outcome[1]:
            raise _failure(outcome[0], outcome[1])
        return int(values[_WORD])

    def memory_address(self, memory: Handle) -> int:
        return _memory_data(self._context, memory.address) or 0

    def memory_size(self, memory: Handle) -> int:
        size: int = _memory_size(self._context, memory.address)
        return size

    def grow(self, memory: Handle, pages: int) -> None:
        before = c_uint64()
        if error := _memory_grow(self._context, memory.address, pages, addressof(before)):
            raise _failure(None, error)

    def get(self, variable: Handle) -> bytes:
        """The bits of a numeric global."""
        value = ctypes.create_string_buffer(_VALUE_BYTES)
        _global_get(self._context, variable.address, value)
        raw = value.raw
        return raw[_OF_VALUE : _OF_VALUE + _WIDTHS[raw[0]]]

    def set(self, variable: Handle, bits: bytes) -> None:
        value = ctypes.create_string_buffer(_VALUE_BYTES)
        _global_get(self._context, variable.address, value)  # Fills in the value's type.
        memoryview(value).cast("B")[_OF_VALUE : _OF_VALUE + len(bits)] = bits
        if error := _global_set(self._context, variable.address, value):
            raise _failure(None, error)
