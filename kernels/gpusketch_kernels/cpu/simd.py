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
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

types: Any = numba.core.types  # its stubs leave out pointers and tuples
VECTOR_BYTES = 64
I32 = ir.IntType(32)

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


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lanes = VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype})")

    @property
    def llvm(self) -> Any:
        return ir.VectorType(ir.FloatType() if self.dtype.bitwidth == 32 else ir.DoubleType(), self.lanes)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def emits(signature: Any, emit: Callable[..., Any]) -> tuple[Any, Callable[..., Any]]:
    return signature, lambda context, builder, _, arguments: emit(builder, *arguments)


def _call(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    signature = ir.FunctionType(result, [own.type for own in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _typed_at(builder: Any, pointer: Any, index: Any, llvm_type: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), llvm_type.as_pointer())


def _shuffled(builder: Any, vector: Any, source_of: Callable[[int], int]) -> Any:
    lanes = vector.type.count
    order = ir.Constant(ir.VectorType(I32, lanes), [source_of(lane) for lane in range(lanes)])
    return builder.shuffle_vector(vector, vector, order)


def _splat(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.Constant(ir.VectorType(value.type, lanes), None), value, I32(0))
    return _shuffled(builder, first, lambda _: 0)


def _lane_signs(vector: Any, bit: int) -> Any:
    return ir.Constant(vector.type, [-1.0 if lane & bit else 1.0 for lane in range(vector.type.count)])


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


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
    return emits(vector(like.dtype, like), lambda builder, item, _: _splat(builder, item, vector.lanes))


@intrinsic
def alternate(_: Any, even: Any, odd: Any, like: Any) -> Any:
    """A vector of one complex number."""
    vector = Vector(like.dtype)

    def emit(builder: Any, real: Any, imaginary: Any, _: Any) -> Any:
        pair = builder.insert_element(_splat(builder, real, vector.lanes), imaginary, I32(1))
        return _shuffled(builder, pair, lambda lane: lane & 1)

    return emits(vector(like.dtype, like.dtype, like), emit)


@intrinsic
def load(_: Any, pointer: Any, index: Any) -> Any:
    vector = Vector(pointer.dtype)
    return emits(
        vector(pointer, types.intp),
        lambda builder, start, at: builder.load(_typed_at(builder, start, at, vector.llvm), align=1),
    )


@intrinsic
def load_signs(_: Any, pointer: Any, index: Any, like: Any) -> Any:
    """int8 values, as a vector of the element type of `like`."""
    vector = Vector(like.dtype)

    def emit(builder: Any, start: Any, at: Any, _: Any) -> Any:
        narrow = _typed_at(builder, start, at, ir.VectorType(ir.IntType(8), vector.lanes))
        return builder.sitofp(builder.load(narrow, align=1), vector.llvm)

    return emits(vector(pointer, types.intp, like), emit)


@intrinsic
def store(_: Any, pointer: Any, index: Any, value: Any) -> Any:
    def emit(builder: Any, start: Any, at: Any, vector: Any) -> None:
        builder.store(vector, _typed_at(builder, start, at, vector.type), align=1)

    return emits(types.void(pointer, types.intp, value), emit)


@intrinsic
def lane(_: Any, value: Any, index: Any) -> Any:
    return emits(value.dtype(value, types.intp), lambda builder, vector, at: builder.extract_element(vector, at))


@helper
def clear(values: Any, count: int) -> None:
    for i in range(count):
        values[i] = 0


def _masked(
    builder: Any, verb: str, vector: Any, result: Any, arguments: Callable[[Any], list[Any]], count: Any
) -> Any:
    clamped = builder.trunc(builder.select(builder.icmp_signed("<", count, count.type(64)), count, count.type(64)), I32)
    indices = ir.Constant(ir.VectorType(I32, vector.count), list(range(vector.count)))
    given = arguments(builder.icmp_signed("<", indices, _splat(builder, clamped, vector.count)))
    name = f"llvm.masked.{verb}.v{vector.count}{vector.element.intrinsic_name}.p0"
    return _call(builder, name, result, given)


def masked_load(builder: Any, pointer: Any, count: Any, vector: Any) -> Any:
    """The first `count` lanes, and zeros. Memory behind the others is not touched."""
    return _masked(builder, "load", vector, vector, lambda mask: [pointer, I32(1), mask, vector(None)], count)


def masked_store(builder: Any, pointer: Any, count: Any, value: Any) -> None:
    _masked(builder, "store", value.type, ir.VoidType(), lambda mask: [value, pointer, I32(1), mask], count)


@intrinsic
def _load_first(_: Any, pointer: Any, count: Any) -> Any:
    vector = Vector(pointer.dtype)

    def emit(builder: Any, start: Any, present: Any) -> Any:
        return masked_load(builder, _typed_at(builder, start, I32(0), vector.llvm), present, vector.llvm)

    return emits(vector(pointer, types.intp), emit)


@intrinsic
def _store_first(_: Any, pointer: Any, count: Any, value: Any) -> Any:
    def emit(builder: Any, start: Any, present: Any, vector: Any) -> None:
        masked_store(builder, _typed_at(builder, start, I32(0), vector.type), present, vector)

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
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, I32(0), I32(2), I32(1)])

    return emits(types.void(types.intp), emit)


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    return emits(types.uint32(types.uint32), lambda builder, bits: builder.ctpop(bits))


def _gather_in_groups(size: int) -> Any:
    @intrinsic
    def gather(_: Any, pointer: Any, indices: Any, index: Any) -> Any:
        vector = Vector(pointer.dtype)

        def emit(builder: Any, start: Any, table: Any, at: Any) -> Any:
            # Separate loads: on Zen 5, the gather instruction is a quarter slower.
            bits = size * pointer.dtype.bitwidth
            group = {32: ir.FloatType(), 64: ir.DoubleType(), 128: ir.IntType(128)}[bits]
            groups = builder.bitcast(start, group.as_pointer())
            result = ir.Constant(ir.VectorType(group, vector.lanes // size), None)
            for i in range(vector.lanes // size):
                picked = builder.zext(builder.load(builder.gep(builder.gep(table, [at]), [I32(i)])), at.type)
                result = builder.insert_element(result, builder.load(builder.gep(groups, [picked]), align=1), I32(i))
            return builder.bitcast(result, vector.llvm)

        return emits(vector(pointer, indices, types.intp), emit)

    return gather


gather = _gather_in_groups(1)
gather_pairs = _gather_in_groups(2)


def _lane_butterflies(first_bit: int, end_bit: int) -> Any:
    @intrinsic
    def butterflies(_: Any, value: Any) -> Any:
        def emit(builder: Any, vector: Any) -> Any:
            for bit in range(first_bit, min(end_bit, value.lanes.bit_length() - 1)):
                partners = _shuffled(builder, vector, (1 << bit).__xor__)
                vector = _multiply_add(builder, vector, _lane_signs(vector, 1 << bit), partners)
            return vector

        return emits(value(value), emit)

    return butterflies


butterfly_within_pairs = _lane_butterflies(0, 1)
butterflies_across_pairs = _lane_butterflies(1, 4)


@intrinsic
def complex_product(_: Any, left: Any, right: Any) -> Any:
    """Of vectors that hold real and imaginary parts in turn."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        turned = builder.fmul(_shuffled(builder, b, (1).__xor__), _lane_signs(b, 1))  # -i b
        real, imaginary = _shuffled(builder, a, (~1).__and__), _shuffled(builder, a, (1).__or__)
        return _multiply_add(builder, real, b, builder.fneg(builder.fmul(imaginary, turned)))

    return emits(left(left, right), emit)


def _lane_by_lane(operation: str) -> Any:
    @intrinsic
    def apply(_: Any, value: Any) -> Any:
        name = f"llvm.{operation}.v{value.lanes}f{value.dtype.bitwidth}"
        return emits(value(value), lambda builder, vector: _call(builder, name, vector.type, [vector]))

    return apply


nearest_integers = _lane_by_lane("rint")
magnitude = _lane_by_lane("fabs")


def _across_lanes(combine: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def reduce(_: Any, value: Any) -> Any:
        def emit(builder: Any, vector: Any) -> Any:
            for bit in reversed(range(value.lanes.bit_length() - 1)):
                vector = combine(builder, vector, _shuffled(builder, vector, (1 << bit).__xor__))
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


def _interleaved(builder: Any, even: Any, odd: Any) -> list[Any]:
    lanes = even.type.count
    order = [place // 2 + place % 2 * lanes for place in range(2 * lanes)]
    halves = (ir.Constant(ir.VectorType(I32, lanes), order[at : at + lanes]) for at in (0, lanes))
    return [builder.shuffle_vector(even, odd, half) for half in halves]


@intrinsic
def interleave(_: Any, even: Any, odd: Any) -> Any:
    """The two vectors that hold these lanes in turn."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_tuple(builder, signature.return_type, _interleaved(builder, *arguments))

    return types.UniTuple(even, 2)(even, odd), emit


@intrinsic
def transpose(_: Any, source: Any, source_step: Any, target: Any, target_step: Any) -> Any:
    """A square of vectors that lie these steps apart."""
    vector = Vector(source.dtype)
    lanes = vector.lanes

    def emit(builder: Any, *sides: Any) -> None:
        sources, targets = (
            [_typed_at(builder, start, builder.mul(step, step.type(i)), vector.llvm) for i in range(lanes)]
            for start, step in (sides[:2], sides[2:])
        )
        values = [builder.load(own, align=1) for own in sources]
        for _ in range(lanes.bit_length() - 1):
            values = [
                half for i in range(lanes // 2) for half in _interleaved(builder, values[i], values[i + lanes // 2])
            ]
        for value, own in zip(values, targets, strict=True):
            builder.store(value, own, align=1)

    return emits(types.void(source, types.intp, target, types.intp), emit)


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
