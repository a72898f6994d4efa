"""64-byte vectors and raw pointers for Numba kernels.

LLVM does not find butterflies or gathers in scalar loops, so kernels spell them out. It does split these
vectors into whatever registers the processor has. Raw pointers keep strides and write flags out of a
kernel's type, so that it compiles once for each float type.
"""

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic, lower_builtin, type_callable

from gpusketch_kernels.cpu.vector_ir import (
    I32,
    VECTOR_BYTES,
    Vector,
    call_builtin,
    emits,
    masked_load,
    masked_store,
    repeated,
    shuffled,
    typed_at,
    types,
)

# Kernels allocate nothing, and reference counts would cost more than a short row's work.
_OPTIONS = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy", "_nrt": False}
helper = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
inline = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **_OPTIONS)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiled on first use, and kept on disk beside the source or in the user's cache folder."""
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # neither is writable
        compiled.enable_caching()
    return compiled


@intrinsic
def pointer_to(_: Any, address: Any, like: Any) -> Any:
    """A pointer to elements of the same type as those of the array or pointer `like`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(like.dtype)(types.intp, like), emit


@intrinsic
def start_of(_: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def address_in(_: Any, pointer: Any) -> Any:
    return emits(types.intp(pointer), lambda builder, start: builder.ptrtoint(start, ir.IntType(64)))


@inline
def aligned_start_of(array: Any) -> Any:
    """The first vector boundary in an array that has room to spare."""
    return pointer_to((address_in(start_of(array)) + VECTOR_BYTES - 1) & -VECTOR_BYTES, array)


@intrinsic
def advance(_: Any, pointer: Any, count: Any) -> Any:
    return emits(pointer(pointer, types.intp), lambda builder, start, steps: builder.gep(start, [steps]))


@intrinsic
def lanes_of(_: Any, pointer: Any) -> Any:
    return emits(types.intp(pointer), lambda *_: ir.IntType(64)(Vector(pointer.dtype).lanes))


@intrinsic
def scalar(_: Any, value: Any, like: Any) -> Any:
    """`value` in the element type of `like`. Numba would otherwise promote to float64."""
    return emits(like.dtype(like.dtype, like), lambda builder, converted, _: converted)


@intrinsic
def splat(_: Any, value: Any, like: Any) -> Any:
    vector = Vector(like.dtype)
    return emits(vector(like.dtype, like), lambda builder, item, _: repeated(builder, item, vector.lanes))


@intrinsic
def alternate(_: Any, even: Any, odd: Any, like: Any) -> Any:
    """A vector of one complex number."""
    vector = Vector(like.dtype)

    def emit(builder: Any, real: Any, imaginary: Any, _: Any) -> Any:
        pair = builder.insert_element(repeated(builder, real, vector.lanes), imaginary, I32(1))
        return shuffled(builder, pair, lambda lane: lane & 1)

    return emits(vector(like.dtype, like.dtype, like), emit)


@intrinsic
def load(_: Any, pointer: Any, index: Any) -> Any:
    vector = Vector(pointer.dtype)
    return emits(
        vector(pointer, types.intp),
        lambda builder, start, at: builder.load(typed_at(builder, start, at, vector.llvm), align=1),
    )


@intrinsic
def load_signs(_: Any, pointer: Any, index: Any, like: Any) -> Any:
    """int8 values, as a vector of the element type of `like`."""
    vector = Vector(like.dtype)

    def emit(builder: Any, start: Any, at: Any, _: Any) -> Any:
        narrow = typed_at(builder, start, at, ir.VectorType(ir.IntType(8), vector.lanes))
        return builder.sitofp(builder.load(narrow, align=1), vector.llvm)

    return emits(vector(pointer, types.intp, like), emit)


@intrinsic
def store(_: Any, pointer: Any, index: Any, value: Any) -> Any:
    def emit(builder: Any, start: Any, at: Any, vector: Any) -> None:
        builder.store(vector, typed_at(builder, start, at, vector.type), align=1)

    return emits(types.void(pointer, types.intp, value), emit)


@intrinsic
def lane(_: Any, value: Any, index: Any) -> Any:
    return emits(value.dtype(value, types.intp), lambda builder, vector, at: builder.extract_element(vector, at))


@helper
def clear(values: Any, count: int) -> None:
    for i in range(count):
        values[i] = 0


@intrinsic
def _load_first(_: Any, pointer: Any, count: Any) -> Any:
    vector = Vector(pointer.dtype)

    def emit(builder: Any, start: Any, present: Any) -> Any:
        return masked_load(builder, typed_at(builder, start, I32(0), vector.llvm), present, vector.llvm)

    return emits(vector(pointer, types.intp), emit)


@intrinsic
def _store_first(_: Any, pointer: Any, count: Any, value: Any) -> Any:
    def emit(builder: Any, start: Any, present: Any, vector: Any) -> None:
        masked_store(builder, typed_at(builder, start, I32(0), vector.type), present, vector)

    return emits(types.void(pointer, types.intp, value), emit)


@inline
def store_before(pointer: Any, index: int, value: Any, end: int) -> None:
    """Stores the lanes that fall before `end`."""
    if index + lanes_of(pointer) <= end:
        store(pointer, index, value)
    else:
        _store_first(advance(pointer, index), end - index, value)


@inline
def load_before(pointer: Any, index: int, end: int) -> Any:
    """Lanes from `end` on are zero."""
    return (
        load(pointer, index) if index + lanes_of(pointer) <= end else _load_first(advance(pointer, index), end - index)
    )


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Into the second-level cache. Any address will do."""

    def emit(builder: Any, at: Any) -> None:
        pointer = builder.inttoptr(at, ir.IntType(8).as_pointer())
        call_builtin(builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, I32(0), I32(2), I32(1)])

    return emits(types.void(types.intp), emit)


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    return emits(types.uint32(types.uint32), lambda builder, bits: builder.ctpop(bits))


def _lane_by_lane(operation: str) -> Any:
    @intrinsic
    def apply(_: Any, value: Any) -> Any:
        name = f"llvm.{operation}.v{value.lanes}f{value.dtype.bitwidth}"
        return emits(value(value), lambda builder, vector: call_builtin(builder, name, vector.type, [vector]))

    return apply


nearest_integers = _lane_by_lane("rint")
magnitude = _lane_by_lane("fabs")


def _across_lanes(combine: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def reduce(_: Any, value: Any) -> Any:
        def emit(builder: Any, vector: Any) -> Any:
            for bit in reversed(range(value.lanes.bit_length() - 1)):
                vector = combine(builder, vector, shuffled(builder, vector, (1 << bit).__xor__))
            return builder.extract_element(vector, I32(0))

        return emits(value.dtype(value), emit)

    return reduce


def _where_below(builder: Any, a: Any, b: Any, below: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), below, otherwise)


lane_sum = _across_lanes(lambda builder, a, b: builder.fadd(a, b))
lane_maximum = _across_lanes(lambda builder, a, b: _where_below(builder, a, b, b, a))


@intrinsic
def where_below(_: Any, a: Any, b: Any, below: Any, otherwise: Any) -> Any:
    return emits(a(a, b, below, otherwise), _where_below)


def _define_operator(symbol: Any, instruction: str) -> None:
    @type_callable(symbol)
    def typing(_: Any) -> Any:
        return lambda left, right: left if isinstance(left, Vector) and left == right else None

    @lower_builtin(symbol, Vector, Vector)
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=["contract"])


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
