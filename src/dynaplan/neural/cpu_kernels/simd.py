"""A SIMD vector of 16 float32 lanes as a Numba type. LLVM lowers it to the CPU's vector instructions."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from dynaplan.neural.cpu_kernels.layout import LANE_COUNT

Lanes = Any
Pointer = Any

_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
_ZERO = ir.Constant(_VECTOR, None)


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="lanes")


_LANES_TYPE = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _emit_vector_pointer(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), _VECTOR.as_pointer())


def _emit_intrinsic_call(builder: Any, name: str, *arguments: Any) -> Any:
    signature = ir.FunctionType(_VECTOR, [_VECTOR] * len(arguments))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANE_COUNT}f32")
    return builder.call(function, arguments)


def _emit_broadcast(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(_ZERO, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, _ZERO, ir.Constant(ir.VectorType(ir.IntType(32), LANE_COUNT), None))


def _emit_store(builder: Any, pointer: Any, offset: Any, value: Any) -> Any:
    builder.store(value, _emit_vector_pointer(builder, pointer, offset), align=4)
    return value


def _emit_any_nonzero(builder: Any, value: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_unordered("!=", value, _ZERO), ir.IntType(LANE_COUNT))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def _make_definition(emit: Callable[..., Any], return_type: Any, *parameter_types: Any) -> Any:
    """Return what a Numba intrinsic returns: its signature, and a code generator that calls `emit`."""
    return return_type(*parameter_types), lambda context, builder, signature, values: emit(builder, *values)


def _define_load(context: Any, pointer: Any, offset: Any) -> Any:
    return _make_definition(
        lambda builder, *address: builder.load(_emit_vector_pointer(builder, *address), align=4),
        _LANES_TYPE,
        pointer,
        types.int64,
    )


def _define_store(context: Any, pointer: Any, offset: Any, value: Any) -> Any:
    return _make_definition(_emit_store, _LANES_TYPE, pointer, types.int64, value)


def _define_broadcast(context: Any, scalar: Any) -> Any:
    return _make_definition(_emit_broadcast, _LANES_TYPE, types.float32)


def _define_multiply_add(context: Any, left: Any, right: Any, total: Any) -> Any:
    return _make_definition(
        lambda builder, *values: _emit_intrinsic_call(builder, "fmuladd", *values), _LANES_TYPE, left, right, total
    )


def _define_square_root(context: Any, value: Any) -> Any:
    return _make_definition(lambda builder, vector: _emit_intrinsic_call(builder, "sqrt", vector), _LANES_TYPE, value)


def _define_where_positive(context: Any, gate: Any, value: Any) -> Any:
    # The comparison is unordered, so that NaN propagates and divergence is detected.
    return _make_definition(
        lambda builder, gates, vector: builder.select(builder.fcmp_unordered(">", gates, _ZERO), vector, _ZERO),
        _LANES_TYPE,
        gate,
        value,
    )


def _define_any_nonzero(context: Any, value: Any) -> Any:
    return _make_definition(_emit_any_nonzero, types.boolean, value)


load: Callable[[Pointer, int], Lanes] = intrinsic(_define_load)
store: Callable[[Pointer, int, Lanes], Lanes] = intrinsic(_define_store)
broadcast: Callable[[float], Lanes] = intrinsic(_define_broadcast)
multiply_add: Callable[[Lanes, Lanes, Lanes], Lanes] = intrinsic(_define_multiply_add)
square_root: Callable[[Lanes], Lanes] = intrinsic(_define_square_root)
where_positive: Callable[[Lanes, Lanes], Lanes] = intrinsic(_define_where_positive)
any_nonzero: Callable[[Lanes], bool] = intrinsic(_define_any_nonzero)


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    type_callable(symbol)(lambda context: lambda left, right: _LANES_TYPE if left == right == _LANES_TYPE else None)
    lower_builtin(symbol, _LANES_TYPE, _LANES_TYPE)(
        lambda context, builder, signature, operands: getattr(builder, instruction)(*operands)
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
