"""The vector type for Numba, and the pieces of LLVM IR that its operations are made of."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import models, register_model

types: Any = numba.core.types  # its stubs leave out pointers and tuples
VECTOR_BYTES = 64
I32 = ir.IntType(32)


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


def call_builtin(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    signature = ir.FunctionType(result, [own.type for own in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def typed_at(builder: Any, pointer: Any, index: Any, llvm_type: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), llvm_type.as_pointer())


def shuffled(builder: Any, vector: Any, source_of: Callable[[int], int]) -> Any:
    lanes = vector.type.count
    order = ir.Constant(ir.VectorType(I32, lanes), [source_of(lane) for lane in range(lanes)])
    return builder.shuffle_vector(vector, vector, order)


def repeated(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.Constant(ir.VectorType(value.type, lanes), None), value, I32(0))
    return shuffled(builder, first, lambda _: 0)


def lane_signs(vector: Any, bit: int) -> Any:
    return ir.Constant(vector.type, [-1.0 if lane & bit else 1.0 for lane in range(vector.type.count)])


def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


def _masked(
    builder: Any, verb: str, vector: Any, result: Any, arguments: Callable[[Any], list[Any]], count: Any
) -> Any:
    clamped = builder.trunc(builder.select(builder.icmp_signed("<", count, count.type(64)), count, count.type(64)), I32)
    indices = ir.Constant(ir.VectorType(I32, vector.count), list(range(vector.count)))
    given = arguments(builder.icmp_signed("<", indices, repeated(builder, clamped, vector.count)))
    name = f"llvm.masked.{verb}.v{vector.count}{vector.element.intrinsic_name}.p0"
    return call_builtin(builder, name, result, given)


def masked_load(builder: Any, pointer: Any, count: Any, vector: Any) -> Any:
    """The first `count` lanes, and zeros. Memory behind the others is not touched."""
    return _masked(builder, "load", vector, vector, lambda mask: [pointer, I32(1), mask, vector(None)], count)


def masked_store(builder: Any, pointer: Any, count: Any, value: Any) -> None:
    _masked(builder, "store", value.type, ir.VoidType(), lambda mask: [value, pointer, I32(1), mask], count)
