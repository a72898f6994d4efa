"""The face-splitting product, which ties every tensor sketch to its matrix: ``(C • D)(x ⊗ y) = Cx ∘ Dy``."""

from typing import Any

import numpy as np

from gpusketch.dispatch.batches import matrices
from gpusketch.dispatch.operands import Operands, shared_kind
from gpusketch.dispatch.primitive import as_dense
from gpusketch.dispatch.ranges import traced
from gpusketch.dispatch.routes import routed
from gpusketch_kernels.dtypes import accumulator
from gpusketch_kernels.plan import Array, row_tiles


def row_wise_kronecker(a: Array, b: Array) -> Array:
    return (a[:, :, None] * b[:, None, :]).reshape(a.shape[0], a.shape[1] * b.shape[1])


@routed
@traced
def face_split(a: Any, b: Any, *, out: Any = None, dtype: Any = None) -> Any:
    """The Kronecker product of each row of `a` with that row of `b`: (..., p) and (..., q) give (..., p q).

    The result is dense, also for sparse input. `out` and `dtype` are as for a sketch.

    >>> import gpusketch as gs
    >>> gs.face_split([[1.0, 2.0]], [[1.0, 10.0]])
    array([[ 1., 10.,  2., 20.]])
    """
    kind = shared_kind([a, b])
    with kind.activate(), np.errstate(over="ignore", invalid="ignore"):
        operands, device = Operands(kind, [a, b]), kind.device
        result, target = operands.output(operands.inputs[0].shape[-1] * operands.inputs[1].shape[-1], out, dtype)
        real = accumulator(operands.dtype, target.dtype)
        for inputs, written in matrices(device, operands.inputs, target):
            for tile in row_tiles(written.shape[0], written.shape[1] * real.itemsize, device.workspace_bytes):
                left, right = (as_dense(device, x[tile], real) for x in inputs)
                # Splitting the last axis of a matrix always gives a view.
                products = written[tile].reshape(*left.shape, right.shape[1])
                device.xp.multiply(left[:, :, None], right[:, None, :], out=products, casting="unsafe")
    return result
