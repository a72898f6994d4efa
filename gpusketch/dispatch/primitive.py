"""The way of every kernel call: stage the operands, choose a plan, run it, check it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gpusketch.dispatch import ranges
from gpusketch.dispatch.batches import each_once, take, take_if_given
from gpusketch.dispatch.check import Comparison, KernelMismatchError, Magnitudes, compare, row_norms
from gpusketch.dispatch.config import EVERY_ROW, Config, current_config
from gpusketch.dispatch.layouts import layout_of, storage_of
from gpusketch.dispatch.staging import Intake, Staging, dense_on_host
from gpusketch_kernels.dtypes import FLOAT64
from gpusketch_kernels.plan import Array, Device, Launch, Layout, Limits, Plan, Run, row_tiles
from gpusketch_kernels.sparse import SparseRows
from gpusketch_kernels.tables import NO_TABLES, Tables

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

    def cpu_intake(self, tables: Any, layout: Layout) -> Intake:
        return Intake(sparse=self.takes_sparse)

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
        config, steps = current_config(), rehearsal.get()
        key = self, device, config.kernels, storage_of(device, inputs, out)
        if (way := tables.bound.get(key)) is None or steps is not None:
            layout = layout_of(device, inputs, out)
            if (way := Staging.needed(self._intake(device, tables, layout), layout, inputs, out)) is None:
                plan = self._plan(device, tables, layout, config)
                if steps is not None:
                    steps.append(Step(self.name, device.name, plan, out.shape[0], _bytes_of(inputs), out.nbytes))
                    return
                way = _bound(plan, device, tables), plan.variant
            tables.bound[key] = way
        if type(way) is Staging:
            for tile, rows, written in way.tiles(device, inputs, out, _write_dense):
                self(device, tables, rows, written, take_if_given(terms, tile))
            return
        run, variant = way
        if ranges.is_watched:
            ranges.in_range(self.name, (*inputs, out), run, inputs, out, terms)
        else:
            run(inputs, out, terms)
        if is_check_due(device, variant, config):
            for runs in rows_to_check(inputs, out):
                ranges.in_range("reference check", (), self._check, device, tables, inputs, out, terms, runs, variant)

    def _intake(self, device: Device, tables: Any, layout: Layout) -> Intake:
        return self.cpu_intake(tables, layout) if device.limits is None else Intake("A", self.takes_sparse, True, True)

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


def _bound(plan: Plan, device: Device, tables: Any) -> Run:
    """Calls that differ in storage often have one plan, and then share its copies of the tables."""
    if (run := tables.bound.get((device, plan))) is None:
        run = tables.bound[device, plan] = plan.bind(device, tables)
    return run


def is_check_due(device: Device, variant: str, config: Config) -> bool:
    is_wanted = (device.name, variant) not in proven if config.check == "first" else config.check != "never"
    return is_wanted and config.kernels != "reference" and not device.is_capturing()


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


_densify = Densify()


def _write_dense(device: Device, x: SparseRows, out: Array) -> None:
    _densify(device, NO_TABLES, [x], out)


def dense_copy(device: Device, x: Array, dtype: np.dtype) -> Array:
    """Rows, dense or sparse, as a new C-ordered matrix."""
    copy = device.empty(x.shape, dtype)
    if isinstance(x, SparseRows):
        _write_dense(device, x, copy)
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


def _bytes_of(inputs: Sequence[Array]) -> int:
    def size(x: Array) -> int:
        if not isinstance(x, SparseRows):
            return x.nbytes
        own = x.trimmed()
        return own.data.nbytes + own.indices.nbytes + own.indptr.nbytes

    return sum(map(size, {id(x): x for x in inputs}.values()))
