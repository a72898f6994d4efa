"""From the arrays that a caller passes to checked views, and the array that gets the result."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import as_strided

from gpusketch.dispatch.arrays import Kind, is_sparse, kind_of
from gpusketch_kernels.dtypes import FLOAT32, FLOAT64, dtype_named, is_float
from gpusketch_kernels.plan import Array, Device
from gpusketch_kernels.sparse import SparseRows


@cache
def float_type(*dtypes: np.dtype) -> np.dtype:
    """The type of a result computed from inputs of these types."""
    floats = set()
    for dtype in dtypes:
        if is_float(dtype.newbyteorder("=")):
            floats.add(dtype.newbyteorder("="))
        elif dtype.kind in "biuf":
            floats.add(FLOAT32 if dtype.itemsize <= 2 else FLOAT64)
        else:
            raise TypeError(f"input must hold real numbers, got dtype {dtype}")
    return floats.pop() if len(floats) == 1 else FLOAT64 if FLOAT64 in floats else FLOAT32


def requested_type(dtype: Any) -> np.dtype:
    if not is_float(chosen := dtype_named(dtype)):
        raise TypeError(f"dtype must be float16, bfloat16, float32 or float64, got {dtype}")
    return chosen


def axis_last(array: Array, axis: int) -> Array:
    if axis == array.ndim - 1:
        return array
    return array.transpose(*(other for other in range(array.ndim) if other != axis), axis)


def shared_kind(arrays: Sequence[Any]) -> Kind:
    kind = kind_of(arrays[0])
    for array in arrays[1:]:
        if kind_of(array) is not kind:
            raise TypeError(f"all inputs must be of one kind on one device, got {kind.name} and {kind_of(array).name}")
    return kind


class Operands:
    """The inputs of one call, each with the axis to be sketched last.

    Make it inside ``kind.activate()``: converting a sparse matrix launches kernels.
    """

    def __init__(self, kind: Kind, arrays: Sequence[Any], axis: int = -1) -> None:
        self.kind, self.device = kind, kind.device
        # An array that is passed twice stays one object, which is how kernels know to read it once.
        views = {id(array): kind.view(array) for array in arrays}
        self.dtype = float_type(*[view.dtype for view in views.values()])
        self.batch: tuple[int, ...] = ()
        for position, (key, view) in enumerate(views.items()):
            if view.ndim == 0:
                raise ValueError("input must have at least one dimension, got a scalar")
            self.axis = normalize_axis_index(axis, view.ndim)
            batch = view.shape[: self.axis] + view.shape[self.axis + 1 :]
            if position and batch != self.batch:
                raise ValueError(f"inputs must agree in shape apart from axis {axis}, got {self.batch} and {batch}")
            self.batch = batch
            views[key] = sparse_rows(view, self.axis, self.device) if is_sparse(view) else axis_last(view, self.axis)
        self.inputs = [views[id(array)] for array in arrays]

    @property
    def has_sparse(self) -> bool:
        return any(isinstance(x, SparseRows) for x in self.inputs)

    def per_row(self, name: str, values: Any) -> Array:
        """One number for each row, given for the whole batch or for its last axis."""
        view = self.kind.view(values)
        if is_sparse(view) or view.shape not in (self.batch, self.batch[-1:]):
            raise ValueError(f"{name} must be a dense array of shape {self.batch}, got shape {view.shape}")
        float_type(view.dtype)
        return self.device.xp.broadcast_to(view, self.batch)

    def require_widths(self, widths: Sequence[int]) -> None:
        for position, (x, width) in enumerate(zip(self.inputs, widths, strict=True)):
            if x.shape[-1] != width:
                name = "input" if len(widths) == 1 else f"input {position}"
                raise ValueError(f"{name} must have width {width} along axis {self.axis}, got {x.shape[-1]}")

    def output(self, width: int, out: Any = None, dtype: Any = None) -> tuple[Any, Array]:
        """The array to return, with `width` in place of the sketched axis, and its view with that axis last."""
        shape = (*self.batch[: self.axis], width, *self.batch[self.axis :])
        result, view = self.allocate(shape, out, dtype)
        return result, axis_last(view, self.axis)

    def allocate(self, shape: tuple[int, ...], out: Any = None, dtype: Any = None) -> tuple[Any, Array]:
        if out is None:
            out = self.kind.empty(shape, self.dtype if dtype is None else requested_type(dtype))
            return out, self.kind.view(out)
        if kind_of(out) is not self.kind or is_sparse(out) or not hasattr(out, "dtype"):
            given = kind_of(out).name if kind_of(out) is not self.kind else type(out).__name__
            raise TypeError(f"out must be {self.kind.name}, like the input, got {given}")
        view = self.kind.view(out)
        if view.shape != shape:
            raise ValueError(f"out must have shape {shape}, got {view.shape}")
        if not is_float(view.dtype):
            raise TypeError(f"out must be float16, bfloat16, float32 or float64, got {view.dtype}")
        if dtype is not None and view.dtype != requested_type(dtype):
            raise TypeError(f"out has dtype {view.dtype}, but dtype={dtype} was asked for")
        if isinstance(view, np.ndarray) and not view.flags.writeable:
            raise ValueError("out is read-only")
        if view.size and any(step == 0 and size > 1 for step, size in zip(view.strides, shape, strict=True)):
            raise ValueError("out is a broadcast array, whose elements share their memory")
        if any(_overlap(view, x.data if isinstance(x, SparseRows) else x, self.device) for x in self.inputs):
            raise ValueError("out overlaps an input")
        return out, view


def sparse_rows(matrix: Any, axis: int, device: Device) -> SparseRows:
    if matrix.ndim > 2:
        raise ValueError(f"sparse input must have one or two dimensions, got shape {matrix.shape}")
    csr = (matrix.reshape(1, -1) if matrix.ndim == 1 else matrix if axis else matrix.T).tocsr()
    parts = [device.xp.ascontiguousarray(part) for part in (csr.data, csr.indices, csr.indptr)]
    data, indices, indptr = parts
    if indptr.dtype != indices.dtype:
        indices, indptr = indices.astype(np.int64), indptr.astype(np.int64)
    # SciPy builds a matrix from any indices. Looking at CuPy's would wait for the GPU.
    if device.limits is None and indices.size and not 0 <= indices.min() <= indices.max() < csr.shape[1]:
        raise ValueError(f"sparse input of shape {matrix.shape} holds an index outside that shape")
    return SparseRows(data, indices, indptr, csr.shape[1])


def _overlap(a: Array, b: Array, device: Device) -> bool:
    if not device.xp.may_share_memory(a, b):
        return False
    # Slices of one buffer interleave without touching. NumPy tells from addresses and strides alone, so
    # stand-ins that are never read serve for GPU arrays too.
    origin = np.empty(2, np.uint8)
    shift = device.address(b) - device.address(a)
    start_of_b = as_strided(origin, (2,), (shift,))[1:]
    a_bytes = as_strided(origin, (*a.shape, a.itemsize), (*a.strides, 1))
    b_bytes = as_strided(start_of_b, (*b.shape, b.itemsize), (*b.strides, 1))
    return np.shares_memory(a_bytes, b_bytes)
