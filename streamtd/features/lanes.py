"""Operations on LANES consecutive float64 values, for use in kernels. No index is checked.

Numba unrolls a loop this short into scalar code, so each is spelt as one LLVM vector operation,
which LLVM then splits to fit the processor.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LANES = 16
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


def _add_lanes(_: Any, target: Any, at: Any, factor: Any, source: Any, start: Any) -> Any:
    """target.flat[at:at + LANES] += factor * source.flat[start:start + LANES]"""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        place = _address(context, builder, target, args[0], args[1])
        values = builder.load(_address(context, builder, source, args[3], args[4]), align=8)
        scaled = builder.fmul(_broadcast(builder, args[2]), values, flags=["contract"])
        total = builder.fadd(builder.load(place, align=8), scaled, flags=["contract"])
        builder.store(total, place, align=8)

    return types.void(target, types.intp, types.float64, source, types.uintp), generate


def _ramp_lanes(_: Any, target: Any, at: Any, lowest: Any) -> Any:
    """target.flat[at:at + LANES] = lowest + arange(LANES)"""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        ramp = builder.fadd(_broadcast(builder, args[2]), _VECTOR([*map(float, range(LANES))]))
        builder.store(ramp, _address(context, builder, target, args[0], args[1]), align=8)

    return types.void(target, types.intp, types.float64), generate


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    if kind.dtype != types.float64 or kind.layout != "C":
        raise TypeError(f"lanes need a C-order float64 array, not {kind}")
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


def _broadcast(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


add_lanes: Any = intrinsic(_add_lanes)
ramp_lanes: Any = intrinsic(_ramp_lanes)
