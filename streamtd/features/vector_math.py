"""Elementary functions that vectorise inside a kernel's loop, which libm's do not."""

import math

import numpy as np

from streamtd.system.jit import kernel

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
def aligned_empty(rows: int, width: int) -> np.ndarray:
    """A matrix that starts on a cache line: a vector load across two costs double."""
    buffer = np.empty(rows * width + 8)
    skip = (-np.int64(buffer.ctypes.data) & 63) >> 3
    return buffer[skip : skip + rows * width].reshape(rows, width)
