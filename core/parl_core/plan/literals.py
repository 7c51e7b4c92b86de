"""Reads string and number literals, in Python's and JSON's spelling, and does their arithmetic."""

import ast
import math
import operator
import re
import unicodedata
from collections.abc import Callable
from typing import Any

from .faults import Fault, clip
from .syntax import STRING

MAX_DIGITS = 4000
_INTEGER_BOUND = 10**MAX_DIGITS
_TOO_BIG = f"an integer has more than {MAX_DIGITS} digits; pass it as a string"
NOT_FINITE = "JSON can't carry NaN or infinity; use a finite number, or null"

_PIECE = re.compile(rf"([A-Za-z]*+)({STRING})", re.DOTALL)
_ESCAPE = re.compile(
    r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|N\{[\w -]{1,99}\}|[0-7]{1,3}|.)", re.DOTALL
)
_SIMPLE_ESCAPES = {"\n": "", **dict(zip("\\/'\"abfnrtv", "\\/'\"\a\b\f\n\r\t\v", strict=True))}
_OPERATORS: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}


def read_string(atom: str) -> str:
    """The value of a string literal, or of several that stand side by side."""
    if atom[0] == atom[-1] and atom.count(atom[0]) == 2 and "\\" not in atom:
        return atom[1:-1]
    pieces = []
    for prefix, quoted in _PIECE.findall(atom):
        if "b" in prefix.lower():
            raise Fault("JSON can't carry bytes; use a plain string")
        if "f" in prefix.lower():
            raise Fault('f-strings are not read; write a plain string, as in "it is ${1.temp}"')
        body = quoted[3:-3] if quoted.startswith(('"""', "'''")) else quoted[1:-1]
        pieces.append(body if "r" in prefix.lower() else _ESCAPE.sub(_unescape, body))
    try:
        # JSON spells a character beyond U+FFFF as two escapes, which this joins.
        return "".join(pieces).encode("utf-16-le", "surrogatepass").decode("utf-16-le")
    except UnicodeDecodeError:
        raise Fault("a string has a lone surrogate, which JSON can't carry; remove it") from None


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    if code in _SIMPLE_ESCAPES:
        return _SIMPLE_ESCAPES[code]
    try:
        if code[0] in "01234567":
            return chr(int(code, 8))
        if code[0] in "xuU":
            return chr(int(code[1:], 16))
        if code[0] == "N":
            return unicodedata.lookup(code[2:-1])
    except (ValueError, KeyError, OverflowError):
        raise Fault(f"{match[0]} is not a valid escape; write a backslash as \\\\") from None
    return match[0]  # As in Python, so that a pattern such as "\d+" survives.


def read_number(atom: str) -> int | float:
    if len(atom) < 19 and atom.isascii() and atom.isdigit() and (atom[0] != "0" or atom == "0"):
        return int(atom)
    digits = atom.replace("_", "")
    if len(digits) > MAX_DIGITS and digits.isdigit():
        raise Fault(_TOO_BIG)
    try:
        is_float = ("." in atom or "e" in atom or "E" in atom) and atom[:2] not in ("0x", "0X")
        return _check_range(float(atom) if is_float else int(atom, 0))
    except ValueError:
        raise Fault(f"{clip(atom)} is not a number; put it in quotes if it is text") from None


def calculate(op: ast.operator, left: int | float, right: int | float) -> int | float:
    if type(op) not in _OPERATORS:
        raise Fault("that operator is not supported; use + - * / // % or **")
    # A power's size is checked before it is computed, as 9**9**9 would never finish.
    is_power = isinstance(op, ast.Pow) and isinstance(left, int) and isinstance(right, int)
    if is_power and abs(left) > 1 and right > (MAX_DIGITS + 1) / math.log10(abs(left)):
        raise Fault(_TOO_BIG)
    try:
        result = _OPERATORS[type(op)](left, right)
    except ZeroDivisionError:
        raise Fault("the arithmetic divides by zero; correct it") from None
    except OverflowError:
        raise Fault(NOT_FINITE) from None
    if isinstance(result, complex):
        raise Fault("the arithmetic gives a complex number, which JSON can't carry; correct it")
    return _check_range(result)


def _check_range(number: int | float) -> int | float:
    if isinstance(number, float):
        if not math.isfinite(number):
            raise Fault(NOT_FINITE)
    elif abs(number) >= _INTEGER_BOUND:
        raise Fault(_TOO_BIG)
    return number
