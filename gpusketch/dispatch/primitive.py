"""The way of every kernel call: stage the operands, choose a plan, run it, check it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gpusketch.dispatch import ranges
from gpusketch.dispatch.batches import each_once, take
from gpusketch.dispatch.check import Comparison, KernelMismatchError, Magnitudes, compare, row_norms
from gpusketch.dispatch.config import EVERY_ROW, Config, current_config
from gpusketch.dispatch.operands import float_type
from gpusketch.dispatch.staging import dense_on_host, staged
from gpusketch_kernels.dtypes import FLOAT64, accumulator
from gpusketch_kernels.gpu import VECTOR_BYTES
from gpusketch_kernels.plan import Array, Device, Launch, Layout, Limits, Plan, Run, row_tiles
from gpusketch_kernels.sparse import SparseRows
from gpusketch_kernels.tables import Tables

# The reference is slow, so of very wide rows it sees only the last.
CHECKED_ROWS, MAX_CHECKED_VALUES = 4, 1 << 21


class Step(NamedTuple):
    """One run of a plan."""

    primitive: str
    device: str
    plan: Plan
    n_rows: int
    bytes_read: int
    bytes_written: int


rehearsal: ContextVar[list[Step] | None] = ContextVar("gpusketch_rehearsal", default=None)
"""While it holds a list, primitives append to it and run nothing."""

proven: dict[tuple[str, str], float] = {}
"""The error, as a share of what is allowed, of each (device, variant) that has passed its check."""


class Primitive(ABC):
    """An operation that maps each row of its inputs to a row of its output."""

    name: ClassVar[str]
    takes_sparse: ClassVar[bool] = False
    takes_sparse_on_cpu: ClassVar[bool] = False
    takes_columnar: ClassVar[bool] = False
    """Whether the CPU kernel takes contiguous columns as well as contiguous rows. GPU kernels take any strides."""

    @abstractmethod
    def cpu_plan(self, tables: Any, layout: Layout) -> Plan: ...

    @abstractmethod
    def gpu_plan(self, tables: Any, layout: Layout, limits: Limits, preference: str) -> Plan: ...

    @abstractmethod
    def reference(self, tables: Any, inputs: Sequence[Array], terms: Array | None, xp: Any) -> Array: ...

    @abstractmethod
    def magnitudes(self, tables: Any, inputs: Sequence[np.ndarray], terms: np.ndarray | None) -> Magnitudes: ...

    def __call__(
        self, device: Device, tables: Any, inputs: Sequence[Array], out: Array, terms: Array | None = None
    ) -> None:
        """`terms`, if any, is C-ordered and of the type that arithmetic is done in."""
        if not out.shape[0]:
            return
        # The usual GPU call, without the cost of asking what would need staging.
        if device.limits is not None and _are_dense_like(inputs, out):
            self._run(device, tables, inputs, out, terms)
            return
        source, target = float_type(*[x.dtype for x in inputs]), out.dtype
        # Only the GPU's dense kernels read one type and write another.
        if device.limits is None or target == FLOAT64 or any(isinstance(x, SparseRows) for x in inputs):
            source = target = accumulator(source, target)
        if self.takes_columnar and device.limits is None and _is_smaller_than_columnar(inputs[0], out, device):
            inputs = [np.asfortranarray(inputs[0], source)]
        by_columns = (
            self.takes_columnar
            and device.limits is None
            and all(x.dtype == source and _is_columnar(x) and x.flags.aligned for x in (*inputs, out))
        )

        def takes(x: Array) -> bool:
            if isinstance(x, SparseRows):
                return self.takes_sparse or (self.takes_sparse_on_cpu and device.limits is None)
            if device.limits is not None:
                return True
            return x.flags.aligned and (by_columns or x.strides[1] == x.itemsize or x.shape[1] == 1)

        if out.dtype == target and takes(out) and all(x.dtype == source and takes(x) for x in inputs):
            self._run(device, tables, inputs, out, terms)
            return
        for tile, rows, written in staged(
            device, inputs, out, source=source, target=target, takes=takes, dense_copy=dense_copy
        ):
            self._run(device, tables, rows, written, None if terms is None else terms[tile])

    def _run(self, device: Device, tables: Any, inputs: Sequence[Array], out: Array, terms: Array | None) -> None:
        config, layout = current_config(), _layout_of(device, inputs, out)
        if (steps := rehearsal.get()) is not None:
            plan = self._plan(device, tables, layout, config)
            steps.append(Step(self.name, device.name, plan, out.shape[0], _bytes_of(inputs), out.nbytes))
            return
        key = self, device, layout, config.kernels
        if (bound := tables.bound.get(key)) is None:
            plan = self._plan(device, tables, layout, config)
            bound = tables.bound[key] = plan.bind(device, tables), plan.variant
        run, variant = bound
        if ranges.is_watched:
            ranges.in_range(self.name, (*inputs, out), run, inputs, out, terms)
        else:
            run(inputs, out, terms)
        if config.kernels != "reference" and is_check_due(device, variant, config):
            for rows in rows_to_check(inputs, out):
                ranges.in_range("reference check", (), self._check, device, tables, inputs, out, terms, rows, variant)

    def _plan(self, device: Device, tables: Any, layout: Layout, config: Config) -> Plan:
        if config.kernels == "reference":
            return ReferencePlan(self)
        if device.limits is None:
            return self.cpu_plan(tables, layout)
        return self.gpu_plan(tables, layout, device.limits, config.kernels)

    def _check(
        self,
        device: Device,
        tables: Any,
        inputs: Sequence[Array],
        out: Array,
        terms: Array | None,
        rows: Sequence[slice],
        variant: str,
    ) -> None:
        def sample(x: Array) -> np.ndarray:
            return np.concatenate([dense_on_host(device, x[run]) for run in rows])

        with np.errstate(all="ignore"):
            operands = each_once(sample, inputs), None if terms is None else sample(terms)
            expected, magnitudes = self.reference(tables, *operands, np), self.magnitudes(tables, *operands)
            result = compare(sample(out).astype(out.dtype), expected, magnitudes, inputs[0].dtype)
        record_check(device, variant, inputs, result)


def is_check_due(device: Device, variant: str, config: Config | None = None) -> bool:
    check = (config or current_config()).check
    return (
        (device.name, variant) not in proven if check == "first" else check != "never"
    ) and not device.is_capturing()


def record_check(device: Device, variant: str, inputs: Sequence[Array], result: Comparison) -> None:
    if result.error > 1:
        proven.pop((device.name, variant), None)
        shapes = ", ".join(str(x.shape) for x in inputs)
        remedy = "cuda" if variant.startswith("triton") else "reference"
        raise KernelMismatchError(
            f"kernel {variant} is wrong on {device.name} for {inputs[0].dtype} input of shape {shapes}: "
            f"{result.description}. gpusketch.set_config(kernels={remedy!r}) avoids this kernel."
        )
    if result.informative:
        proven[device.name, variant] = max(result.error, proven.get((device.name, variant), 0))


class Densify(Primitive):
    """Sparse rows as dense ones. It lives here because every primitive without a sparse kernel relies on it."""

    name = "densify"
    takes_sparse = True

    def cpu_plan(self, tables: Tables, layout: Layout) -> Plan:
        from gpusketch_kernels.cpu.count_sketch import CpuDensify

        return CpuDensify(layout.source)

    def gpu_plan(self, tables: Tables, layout: Layout, limits: Limits, preference: str) -> Plan:
        from gpusketch_kernels.cuda.scatter import Scatter

        return Scatter(layout.source, np.dtype(layout.index_types[0]), hashes=False)

    def reference(self, tables: Tables, inputs: Sequence[Array], terms: None, xp: Any) -> Array:
        return inputs[0]

    def magnitudes(self, tables: Tables, inputs: Sequence[np.ndarray], terms: Any) -> Magnitudes:
        return Magnitudes(row_norms(inputs[0])[None])


_densify, _NO_TABLES = Densify(), Tables()


def dense_copy(device: Device, x: Array, dtype: np.dtype) -> Array:
    """Rows, dense or sparse, as a new C-ordered matrix."""
    copy = device.empty(x.shape, dtype)
    if isinstance(x, SparseRows):
        _densify(device, _NO_TABLES, [x], copy)
    else:
        device.copy(copy, x)
    return copy


def as_dense(device: Device, x: Array, dtype: np.dtype) -> Array:
    return x if not isinstance(x, SparseRows) and x.dtype == dtype else dense_copy(device, x, dtype)


class ReferencePlan:
    """The definition itself, a few rows at a time."""

    def __init__(self, primitive: Primitive) -> None:
        self.primitive = primitive
        self.variant = f"reference {primitive.name}"

    def launches(self, n_rows: int) -> list[Launch]:
        return []

    def bind(self, device: Device, tables: Any) -> Run:
        xp = device.xp

        def in_float64(x: Array) -> Array:
            if not isinstance(x, SparseRows):
                return x.astype(FLOAT64)
            rows, columns, values = x.coordinates(xp)
            dense = xp.zeros(x.shape)
            xp.add.at(dense, (rows, columns), values.astype(FLOAT64))
            return dense

        def run(inputs: Sequence[Array], out: Array, terms: Array | None) -> None:
            row_bytes = 64 * (sum(x.shape[1] for x in inputs) + len(inputs) * out.shape[1])
            for tile in row_tiles(out.shape[0], row_bytes, device.workspace_bytes):
                row_terms = None if terms is None else in_float64(terms[tile])
                with np.errstate(all="ignore"):
                    result = self.primitive.reference(tables, each_once(in_float64, take(inputs, tile)), row_terms, xp)
                device.copy(out[tile], result)

        return run


def rows_to_check(inputs: Sequence[Array], out: Array) -> list[list[slice]]:
    """Sets of rows for the reference to compute at once."""
    n_rows, row_values = out.shape[0], sum(x.shape[1] + out.shape[1] for x in inputs)
    if current_config().check == EVERY_ROW:
        return [[tile] for tile in row_tiles(n_rows, row_values, MAX_CHECKED_VALUES)]
    count = min(n_rows, CHECKED_ROWS, max(1, MAX_CHECKED_VALUES // row_values))
    return [[slice(row, row + 1) for row in np.linspace(n_rows - 1, 0, count).astype(int).tolist()]]


def _are_dense_like(inputs: Sequence[Array], out: Array) -> bool:
    for x in inputs:  # noqa: SIM110 (as in `routes`)
        if isinstance(x, SparseRows) or x.dtype != out.dtype:
            return False
    return True


def _is_smaller_than_columnar(x: Array, out: Array, device: Device) -> bool:
    """If so, it is cheaper to turn the input than the output."""
    return not isinstance(x, SparseRows) and _is_columnar(out) and x.size <= min(out.size, device.workspace_bytes // 4)


def _is_columnar(x: Array) -> bool:
    return not isinstance(x, SparseRows) and x.strides[0] == x.itemsize != x.strides[1] and x.shape[1] > 1


def _layout_of(device: Device, inputs: Sequence[Array], out: Array) -> Layout:
    first, shared, contiguous, offsets, index_types = inputs[0], len(inputs) > 1, True, 0, []
    for x in inputs:
        shared &= x is first
        index_types.append(x.indices.dtype if (is_sparse := isinstance(x, SparseRows)) else None)
        contiguous &= not is_sparse
    if contiguous and device.limits is not None:
        for x in (first, out) if shared else (*inputs, out):
            row_step, column_step = x.strides
            contiguous &= column_step == x.itemsize
            offsets |= device.address(x) | row_step
    aligned = contiguous and offsets % VECTOR_BYTES == 0
    return Layout(first.dtype, out.dtype, shared, contiguous, aligned, _is_columnar(first), tuple(index_types))


def _bytes_of(inputs: Sequence[Array]) -> int:
    def size(x: Array) -> int:
        if not isinstance(x, SparseRows):
            return x.nbytes
        own = x.trimmed()
        return own.data.nbytes + own.indices.nbytes + own.indptr.nbytes

    return sum(map(size, {id(x): x for x in inputs}.values()))
