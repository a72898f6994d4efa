"""Products with a bfloat16 matrix on tensor cores, at more than 16-bit accuracy."""

import triton
import triton.language as tl


@triton.jit
def leading_bits(values: tl.tensor) -> tl.tensor:
    """The part of a float32 that a bfloat16 holds. Cutting, unlike rounding, cannot overflow."""
    return (values.to(tl.int32, bitcast=True) & -65536).to(tl.float32, bitcast=True)


@triton.jit
def times_exact(values: tl.tensor, matrix: tl.tensor, total: tl.tensor, PARTS: tl.constexpr) -> tl.tensor:
    """``total + values @ matrix`` for float32 `values`, split into bfloat16 parts of 8 bits each.

    Three parts lose nothing, where one TF32 product would lose 13 bits.
    """
    for _ in tl.static_range(PARTS - 1):
        part = leading_bits(values)
        total = tl.dot(part.to(tl.bfloat16), matrix, total)
        values -= part
    return tl.dot(values.to(tl.bfloat16), matrix, total)
