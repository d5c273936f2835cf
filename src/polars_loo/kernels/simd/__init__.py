"""A vector of eight doubles for numba, in generic LLVM IR that any CPU runs.

Vectors take `+ - * /` with vectors and scalars, and `<=` gives a mask. Loads and stores stop at
the end of their array, so loops need no code for a remainder.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
type Vector = Any

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_WORDS = ir.VectorType(_I64, LANES)
_FLAGS = ir.VectorType(ir.IntType(1), LANES)


class _Lanes(types.Type):
    def __init__(self, name: str, element: ir.VectorType) -> None:
        self.element = element
        super().__init__(name)


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, lanes.element)


_vector, _mask = _Lanes("polars_loo.vector", _DOUBLES), _Lanes("polars_loo.mask", _FLAGS)


def _shuffle(builder: Any, value: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.VectorType(_I32, LANES)(order))


def _spread(builder: Any, scalar: Any) -> Any:
    empty = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    return _shuffle(builder, builder.insert_element(empty, scalar, _I32(0)), [0] * LANES)


def _call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _as_lanes(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, _Lanes):
        return value
    return _spread(builder, context.cast(builder, value, kind, types.float64))


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(signature.args, values, strict=True)
        return emit(builder, *(_as_lanes(context, builder, *pair) for pair in pairs))

    return lower


def _lanewise(returns: Any, arity: int, emit: Callable[..., Any]) -> Any:
    """An intrinsic whose scalar arguments are spread over the lanes."""
    lower = _lowering(emit)
    typers = {
        1: lambda _, a: (returns(a), lower),
        2: lambda _, a, b: (returns(a, b), lower),
        3: lambda _, a, b, c: (returns(a, b, c), lower),
    }
    return intrinsic(typers[arity])


def _define_operator(symbol: Any, returns: _Lanes, emit: Callable[..., Any]) -> None:
    type_callable(symbol)(lambda _: lambda a, b: returns if _vector in (a, b) else None)
    for pair in (_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes):
        lower_builtin(symbol, *pair)(_lowering(emit))


_define_operator(operator.add, _vector, lambda b, x, y: b.fadd(x, y))
_define_operator(operator.sub, _vector, lambda b, x, y: b.fsub(x, y))
_define_operator(operator.mul, _vector, lambda b, x, y: b.fmul(x, y))
_define_operator(operator.truediv, _vector, lambda b, x, y: b.fdiv(x, y))
_define_operator(operator.le, _mask, lambda b, x, y: b.fcmp_ordered("<=", x, y))


type_callable(operator.neg)(lambda _: lambda x: _vector if x == _vector else None)
lower_builtin(operator.neg, _Lanes)(_lowering(lambda b, x: b.fneg(x)))


def _min(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, y), x, y)


def _max(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", x, y), x, y)


def _partner(builder: Any, x: Any, distance: int) -> Any:
    return _shuffle(builder, x, [lane ^ distance for lane in range(LANES)])


def _reduction(combine: Callable[..., Any]) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        for distance in 4, 2, 1:
            x = combine(builder, x, _partner(builder, x, distance))
        return builder.extract_element(x, _I32(0))

    return _lanewise(types.float64, 1, emit)


def _sorting_network(*distances: int) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        for distance in distances:
            other = _partner(builder, x, distance)
            # These, unlike a comparison, are not merged with the blend into slower code.
            low, high = (
                _call(builder, f"llvm.{name}.v8f64", _DOUBLES, x, other)
                for name in ("minnum", "maxnum")
            )
            low.fastmath.add("nnan")
            high.fastmath.add("nnan")
            picks = [lane if lane < lane ^ distance else LANES + lane for lane in range(LANES)]
            x = builder.shuffle_vector(low, high, ir.VectorType(_I32, LANES)(picks))
        return x

    return _lanewise(_vector, 1, emit)


def _on_bits(emit: Callable[..., Any], arity: int) -> Any:
    def on_words(builder: Any, *vectors: Any) -> Any:
        words = (builder.bitcast(vector, _WORDS) for vector in vectors)
        return builder.bitcast(emit(builder, *words), _DOUBLES)

    return _lanewise(_vector, arity, on_words)


def _words(value: int) -> Any:
    return _WORDS([value] * LANES)


spread = _lanewise(_vector, 1, lambda b, x: x)
fma = _lanewise(_vector, 3, lambda b, *xyz: _call(b, "llvm.fmuladd.v8f64", _DOUBLES, *xyz))
where = _lanewise(_vector, 3, lambda b, mask, x, y: b.select(mask, x, y))
minimum, maximum = _lanewise(_vector, 2, _min), _lanewise(_vector, 2, _max)
total, least, greatest = _reduction(ir.IRBuilder.fadd), _reduction(_min), _reduction(_max)
reverse = _lanewise(_vector, 1, lambda b, x: _partner(b, x, LANES - 1))
sort_lanes = _sorting_network(1, 3, 1, 7, 2, 1)
sort_bitonic_lanes = _sorting_network(4, 2, 1)
# Bit i is set where lane i of the mask is.
bits = _lanewise(types.int64, 1, lambda b, mask: b.zext(b.bitcast(mask, ir.IntType(LANES)), _I64))
count_bits = intrinsic(
    lambda _, word: (types.int64(word), lambda c, b, s, values: b.ctpop(values[0]))
)
# x·2ⁿ and x/2ⁿ, for the integer n in the low bits of the second argument.
scale_up = _on_bits(lambda b, x, n: b.add(x, b.shl(n, _words(52))), 2)
scale_down = _on_bits(lambda b, x, n: b.sub(x, b.shl(n, _words(52))), 2)
# 2⁵² plus the biased exponent of a positive x.
exponent_field = _on_bits(lambda b, x: b.or_(b.lshr(x, _words(52)), _words(0x433 << 52)), 1)


def _locate(context: Any, builder: Any, kind: Any, array: Any, start: Any) -> tuple[Any, Any, Any]:
    """The address of `array[start]`, whether a whole vector follows, and which lanes do."""
    assert kind.ndim == 1 and kind.layout == "C" and kind.dtype == types.float64
    array = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:  # The far end is safe by construction.
        cgutils.do_boundscheck(context, builder, start, _I64(2**62), 0)
    address = builder.bitcast(builder.gep(array.data, [start]), _DOUBLES.as_pointer())
    whole = builder.icmp_signed("<=", start, builder.sub(array.nitems, _I64(LANES)))
    left = _spread(builder, builder.sub(array.nitems, start))
    return address, whole, builder.icmp_signed("<", _WORDS(list(range(LANES))), left)


@intrinsic
def load(_: Any, array: Any, start: Any, fill: Any) -> Any:
    """`array[start : start + LANES]`, with `fill` in the lanes past the end."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, whole, inside = _locate(context, builder, array, *values[:2])
        result = cgutils.alloca_once(builder, _DOUBLES)
        with builder.if_else(whole, likely=True) as (full, partial):
            with full:
                builder.store(builder.load(address, align=8), result)
            with partial:
                rest = _spread(builder, values[2])
                name = "llvm.masked.load.v8f64.p0"
                builder.store(
                    _call(builder, name, _DOUBLES, address, _I32(8), inside, rest), result
                )
        return builder.load(result)

    return _vector(array, types.int64, types.float64), lower


@intrinsic
def store(_: Any, array: Any, start: Any, vector: Any) -> Any:
    """Write the lanes that fit into `array[start:]`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, whole, inside = _locate(context, builder, array, *values[:2])
        with builder.if_else(whole, likely=True) as (full, partial):
            with full:
                builder.store(values[2], address, align=8)
            with partial:
                name = "llvm.masked.store.v8f64.p0"
                _call(builder, name, ir.VoidType(), values[2], address, _I32(8), inside)

    return types.none(array, types.int64, vector), lower


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Ask for the memory `offset` items after the start of `array`; it need not exist."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(2), _I32(1))

    return types.none(array, types.int64), lower
