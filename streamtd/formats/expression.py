"""A reward given as arithmetic over columns. It is walked here, never run by Python or as SQL."""

import ast
import re
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from streamtd.formats.table import quoted

_LONGEST = 2000
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
_FUNCTIONS: dict[tuple[str, int], Callable[..., Any]] = {
    **{(f.__name__, 1): f for f in (np.sqrt, np.exp, np.log, np.sin, np.cos, np.tanh, np.sign)},
    ("abs", 1): np.abs,
    ("min", 2): np.minimum,
    ("max", 2): np.maximum,
    ("clip", 3): np.clip,
    ("where", 3): np.where,
}

_Term = Callable[[Mapping[str, np.ndarray]], Any]


class Expression:
    """Python's arithmetic, comparisons and `a if test else b`. Odd names go in `backticks`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.names: list[str] = []
        source = re.sub(r"`([^`]*)`", lambda name: repr(name[1]), text).strip()
        try:
            if len(text) > _LONGEST:
                raise SyntaxError(f"it has more than {_LONGEST} characters")
            self._term = self._compile(ast.parse(source, mode="eval").body)
        except (SyntaxError, RecursionError, MemoryError, OverflowError, ValueError) as error:
            functions = ", ".join(name for name, _ in _FUNCTIONS)
            raise ValueError(
                f"--reward {quoted([text])} is neither a column nor an expression "
                f"({getattr(error, 'msg', error)}); use columns, numbers, + - * / **, comparisons, "
                f"and, or, not, 'a if test else b' and {functions}"
            ) from None

    def __call__(self, values: Mapping[str, np.ndarray], rows: int) -> np.ndarray:
        """The value for each row; NaN where an input is blank."""
        with np.errstate(all="ignore"):
            result = np.broadcast_to(self._term(values), rows).astype(np.float64)
        for name in self.names:
            result[np.isnan(values[name])] = np.nan
        return result

    def _compile(self, node: ast.expr) -> _Term:
        if column := _column_name(node):
            self.names += [column] * (column not in self.names)
            return lambda values: values[str(column)].astype(np.float64)
        match node:
            case ast.Constant(value=int() | float() as number):
                constant = float(number)
                return lambda values: constant
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return self._call(_OPERATORS[type(op)], operand)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return self._call(_OPERATORS[type(op)], left, right)
            case ast.BoolOp(op, operands):
                return self._call(lambda *terms: reduce(_OPERATORS[type(op)], terms), *operands)
            case ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return self._call(_OPERATORS[type(op)], left, right)
            case ast.Compare(left, [op, *ops], [middle, *rest]) if ops:
                links = ast.Compare(left, [op], [middle]), ast.Compare(middle, ops, rest)
                return self._call(np.logical_and, *links)
            case ast.IfExp(test, body, orelse):
                return self._call(np.where, test, body, orelse)
            case ast.Call(ast.Name(name), inputs, []) if (name, len(inputs)) in _FUNCTIONS:
                return self._call(_FUNCTIONS[name, len(inputs)], *inputs)
        raise SyntaxError(f"{quoted([ast.unparse(node)])} is not allowed")

    def _call(self, function: Callable[..., Any], *operands: ast.expr) -> _Term:
        terms = [self._compile(operand) for operand in operands]
        return lambda values: np.asarray(function(*(term(values) for term in terms)), np.float64)


def _column_name(node: ast.expr) -> str | None:
    match node:
        case ast.Name(name) | ast.Constant(str(name)):
            return name
        case ast.Attribute(inner, attribute) if base := _column_name(inner):
            return f"{base}.{attribute}"
        case ast.Subscript(inner, ast.Constant(int(part))) if base := _column_name(inner):
            return f"{base}[{part}]"
    return None
