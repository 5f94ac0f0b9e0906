"""Elementary functions that vectorise inside a kernel's loop, which libm's do not."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from streamtd.jit import kernel

LANES = 16
# Smaller values become 0: products of a few that remain are never denormal, which is slow.
_LEAST_EXPONENT = -144.0
TINY = 2.0**_LEAST_EXPONENT

# Taylor coefficients, highest power first.
_EXP2 = np.array([math.log(2) ** i / math.factorial(i) for i in range(12, -1, -1)])
_SIN = np.array([(-1) ** (i // 2) * math.tau**i / math.factorial(i) for i in range(21, 0, -2)])
_ATANH = np.array([2 / i for i in range(21, 0, -2)])


@kernel
def exp2(y: float) -> float:
    """2**y for y ≤ 0, flushed to 0 below TINY."""
    whole = np.floor((y if y > _LEAST_EXPONENT else _LEAST_EXPONENT) + 0.5)
    rest, series = y - whole, _EXP2[0]
    for i in range(1, 13):
        series = series * rest + _EXP2[i]
    power = np.int64((np.int64(np.int32(whole)) + 1023) << 52).view(np.float64)
    return 0.0 if y <= _LEAST_EXPONENT else series * power


@kernel
def cos_turns(turns: float) -> float:
    """cos(2π·turns)."""
    angle = 0.25 - abs(turns - np.floor(turns + 0.5))
    square, series = angle * angle, _SIN[0]
    for i in range(1, 11):
        series = series * square + _SIN[i]
    return series * angle


@kernel
def log(x: float) -> float:
    """The natural logarithm of a positive, normal number."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52  # leaves a mantissa between √½ and √2
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square, series = ratio * ratio, _ATANH[0]
    for i in range(1, 11):
        series = series * square + _ATANH[i]
    return series * ratio + np.int32(exponent) * math.log(2.0)


@kernel
def clamp(value: float, most: float) -> float:
    """The nearest number in [0, most]; 0 for NaN, so that it is always safe as an index."""
    value = value if value > 0.0 else 0.0
    return value if value < most else most


@kernel
def aligned_zeros(rows: int, width: int) -> np.ndarray:
    """A scratch matrix that starts on a cache line: a vector load across two costs double."""
    buffer = np.zeros(rows * width + 8)
    skip = (-np.int64(buffer.ctypes.data) & 63) >> 3
    return buffer[skip : skip + rows * width].reshape(rows, width)


def _add_lanes(_: Any, target: Any, at: Any, factor: Any, source: Any, start: Any) -> Any:
    """target.flat[at:at + LANES] += factor * source.flat[start:start + LANES], unchecked.

    Numba unrolls a loop this short into scalar code, so it is spelt as one vector operation.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = ir.VectorType(ir.DoubleType(), LANES)

        def address(array: int, offset: int) -> Any:
            data = context.make_array(signature.args[array])(context, builder, args[array]).data
            return builder.bitcast(builder.gep(data, [args[offset]]), vector.as_pointer())

        first = builder.insert_element(vector(ir.Undefined), args[2], ir.IntType(32)(0))
        factors = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))
        scaled = builder.fmul(factors, builder.load(address(3, 4), align=8), flags=["contract"])
        place = address(0, 1)
        total = builder.fadd(builder.load(place, align=8), scaled, flags=["contract"])
        builder.store(total, place, align=8)

    if any(array.dtype != types.float64 or array.layout != "C" for array in (target, source)):
        return None
    return types.void(target, types.intp, types.float64, source, types.intp), generate


add_lanes: Any = intrinsic(_add_lanes)
