"""A sweep of random shapes on the CPU.

Every operation, through every interface, beside its fastest peer and the memory floor. Shapes are drawn afresh for each
run: 1 to a million rows, d from 3 to 2^20, m from 16 to 65536, degree 1 to 8, all types, and sparse, strided and
transposed input. A ratio is the peer's time over ours. Peers of a Hadamard sketch include a dense projection.
"""

import argparse
import secrets
import tempfile
import time
import tracemalloc
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from click.testing import CliRunner
from scipy.stats import gmean
from sklearn.kernel_approximation import PolynomialCountSketch
from sklearn.linear_model import Ridge

import gpusketch as gs
from gpusketch.bench import contests, matrices, peers
from gpusketch.bench.arena import Arena, Contest, Result
from gpusketch.bench.pooling import pooling
from gpusketch.bench.timing import duration
from gpusketch.cli import commands
from gpusketch.sketches.recursive import fold_tree
from gpusketch_kernels.cpu.device import CPU
from gpusketch_kernels.dtypes import dtype_named
from gpusketch_kernels.plan import ceil_power_of_two
from perf.report import Table, write_results

ARENA = Arena(CPU, seconds_each=0.06)
# Keeps the slowest peer under about a second.
MOST_VALUES = 1 << 23
# Up to here, a loss is the fixed cost of checking arguments and dispatching.
SMALL_LOSS = 5e-4


@dataclass(frozen=True)
class Shape:
    n: int
    d: int
    m: int
    degree: int
    dtype: str
    layout: str

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Shape":
        def between(low: int, high: int) -> int:
            return int(np.exp(rng.uniform(np.log(low), np.log(high + 1))))

        d, m, degree = between(3, 1 << 20 if rng.random() < 0.3 else 4096), between(16, 65536), between(1, 8)
        m = ceil_power_of_two(m) if rng.random() < 0.4 else m
        n = between(1, max(1, min(10**6, MOST_VALUES // (degree * (d + m)), (1 << 31) // (degree * d * m))))
        layout = str(rng.choice(["rows", "rows", "rows", "sparse", "strided", "columns"]))
        return cls(
            n,
            d,
            m,
            degree,
            str(rng.choice(["float32", "float64", "float16", "bfloat16"][: 2 if layout == "sparse" else 4])),
            layout,
        )

    def input(self, *, plain: bool = False) -> Any:
        """`plain` gives dense float32 or float64, for peers that take nothing else."""
        dtype = dtype_named("float32" if plain and "16" in self.dtype else self.dtype)
        if self.layout == "sparse" and not plain:
            return scipy.sparse.random_array(
                (self.n, self.d), density=min(0.3, 30 / self.d), dtype=dtype, rng=0, format="csr"
            )
        x = ARENA.random(self.n, self.d * (1 + (self.layout == "strided")), dtype)
        return x[:, ::2] if self.layout == "strided" else np.asfortranarray(x) if self.layout == "columns" else x

    def __str__(self) -> str:
        return f"{self.n} x {self.d} to {self.m}, degree {self.degree}, {self.dtype}, {self.layout}"


def _estimator_input(s: Shape) -> Any:
    return s.input(plain=s.layout != "sparse" or s.d > 300)


def _on_tensors(s: Shape, backward: bool) -> Contest:
    x, sketch = ARENA.tensor(s.input(plain=True)).requires_grad_(backward), gs.TensorSRHT((s.d,) * s.degree, s.m, 0)

    def step(forward: Any) -> Any:
        z = forward(*[x] * s.degree)
        return ARENA.torch.autograd.grad(z, x, z.detach()) if backward else z

    return Contest(
        ARENA, "", partial(step, sketch), {"torch SRHT": partial(step, peers.torch_tensor_srht(ARENA, sketch, x))}
    )


def _summed(s: Shape) -> Contest:
    inputs, sketch = [s.input()] * s.degree, gs.TensorSketch((s.d,) * s.degree, s.m, 0)
    rows = peers.sparse_product_and_fft(ARENA, sketch, inputs[0].dtype)
    return Contest(ARENA, "", partial(sketch.summed, *inputs), {"SciPy, then sum": lambda: rows(*inputs).sum(axis=0)})


def _adjoint(s: Shape) -> Contest:
    z, sketch = s.input(plain=True), gs.CountSketch(s.m, s.d, 0)
    buckets, signs = sketch.tables["buckets_0"], sketch.tables["signs_0"].astype(z.dtype)
    return Contest(ARENA, "", partial(sketch.adjoint, z), {"NumPy take": lambda: z.take(buckets, axis=1) * signs})


def _face_split(s: Shape) -> Contest:
    x = s.input(plain=True)[:, : max(2, int(s.m**0.5))]
    return Contest(ARENA, "", partial(gs.face_split, x, x), {"NumPy": lambda: x[:, :, None] * x[:, None]})


def _recursive(s: Shape) -> Contest:
    x, sketch = s.input(plain=True), gs.RecursiveSketch((s.d,) * s.degree, s.m, 0)
    tensor = ARENA.tensor(x)
    nodes = [peers.torch_tensor_srht(ARENA, node, tensor) for node in sketch.nodes]
    plain = partial(fold_tree, [tensor] * s.degree, lambda node, parts: nodes[node](*parts))
    return Contest(ARENA, "", partial(sketch, *[x] * s.degree), {"torch tree": plain})


def _ridge(s: Shape) -> Contest:
    x, m = ARENA.random(max(s.n, 50), min(s.d, 1000)), min(s.m, 1000)
    ours, theirs = gs.SketchedRidge(gs.PolynomialSketch(n_components=m)), PolynomialCountSketch(n_components=m)
    return Contest(
        ARENA,
        "",
        partial(ours.fit, x, x[:, 0]),
        {"scikit-learn": lambda: Ridge().fit(theirs.fit_transform(x), x[:, 0])},
    )


def _command(s: Shape, folder: Path) -> Contest:
    np.save(source := folder / "x.npy", s.input(plain=True))
    words = [
        "features",
        str(source),
        "--components",
        str(s.m),
        "--degree",
        str(s.degree),
        "--device",
        "cpu",
        "-o",
        str(folder / "z.npy"),
    ]
    theirs = PolynomialCountSketch(degree=s.degree, n_components=s.m)
    script = {"scikit-learn": lambda: np.save(folder / "y.npy", theirs.fit_transform(np.load(source)))}
    return Contest(ARENA, "", partial(CliRunner().invoke, commands, words, catch_exceptions=False), script)


def _lstsq(s: Shape) -> Contest:
    a = np.random.default_rng(0).normal(size=(max(s.n, 8), min(s.d, 200) + 1))
    return matrices.lstsq(ARENA, a[:, 1:].copy(), a[:, 0].copy())


def operations(folder: Path) -> dict[str, Callable[[Shape], Contest]]:
    return {
        "fwht": lambda s: contests.fwht(ARENA, ARENA.random(s.n, ceil_power_of_two(s.d), dtype_named(s.dtype))),
        "TensorSRHT": lambda s: contests.tensor_srht(ARENA, [s.input()] * s.degree, s.m),
        "TensorSketch": lambda s: contests.tensor_sketch(ARENA, [s.input()] * s.degree, s.m),
        "TensorRandomProjection": lambda s: contests.projection(
            ARENA, [s.input()] * s.degree, min(s.m, 1 + (1 << 24) // (s.d * s.degree))
        ),
        "RecursiveSketch": _recursive,
        "CountSketch, axis=0": lambda s: contests.tall_count_sketch(ARENA, s.input(plain=True).T, s.m),
        "summed": _summed,
        "adjoint": _adjoint,
        "face_split": _face_split,
        "PolynomialSketch": lambda s: contests.polynomial_features(ARENA, _estimator_input(s), s.degree, s.m),
        "RBFSketch": lambda s: contests.rbf_features(ARENA, _estimator_input(s), min(s.m, 1 + (1 << 25) // s.d)),
        "SketchedRidge": _ridge,
        "torch, forward": partial(_on_tensors, backward=False),
        "torch, with backward": partial(_on_tensors, backward=True),
        "CompactBilinearPooling": lambda s: pooling(ARENA, s.degree, min(s.d, 1024), min(20, int(s.n**0.4) + 1), s.m),
        "sparsify": lambda s: matrices.sparsify(ARENA, s.input(plain=True), 0.05),
        "lstsq": _lstsq,
        "top_inner_products": lambda s: matrices.top_inner_products(ARENA, x := s.input(plain=True)[:3000], x, 10),
        "command line, warm": partial(_command, folder=folder),
    }


def _loss(result: Result) -> float:
    return result.ours - min(result.peers.values())


def growth() -> Table:
    table = Table(
        "Ten times the rows: 5000 and 50,000 x 784, m = 1024",
        ["call", "time grows", "MiB beside the result", "and then"],
    )
    pair, single, model = gs.TensorSketch((784, 784), 1024), gs.SRHT(784, 1024), gs.PolynomialSketch(3, coef0=1)
    calls: dict[str, Callable[[Any], Any]] = {
        "SRHT": single,
        "TensorSketch": lambda x: pair(x, x),
        "summed": lambda x: pair.summed(x, x),
        "PolynomialSketch.fit_transform": model.fit_transform,
        "SketchedRidge.fit": lambda x: gs.SketchedRidge(model).fit(x, x[:, 0]).coef_,
        "sparsify": lambda x: gs.sparsify(x, 10_000).data,
        "sampled_matmul": lambda x: gs.sampled_matmul(x.T, x, 500),
        "compressed_matmul": lambda x: gs.compressed_matmul(x.T, x, 1024).counters,
    }
    for name, call in calls.items():
        times, extras = [], []
        for x in (ARENA.random(5000, 784), ARENA.random(50_000, 784)):
            times.append(ARENA.stopwatch.race({name: partial(call, x)})[name])
            tracemalloc.start()
            size = call(x).nbytes
            extras.append(max(0, tracemalloc.get_traced_memory()[1] - size) / 2**20)
            tracemalloc.stop()
        table.add(name, f"{times[1] / times[0]:.1f}x", *extras)
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=150)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    options = parser.parse_args()
    rng, deadline = np.random.default_rng(options.seed), time.monotonic() + options.seconds
    results: dict[str, list[tuple[Shape, Result]]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        while time.monotonic() < deadline:
            for name, make in operations(Path(folder)).items():
                if (result := make(shape := Shape.draw(rng)).run()).peers:
                    results[name].append((shape, result))
    columns = [
        "operation",
        "shapes",
        "lost",
        "lost by over 0.5 ms",
        "ratio of total times",
        "geometric mean ratio",
        "floor / ours",
    ]
    summary = Table(f"By operation, seed {options.seed}", columns)
    for name, own in results.items():
        timed = [result for _, result in own]
        losses, total = np.array([*map(_loss, timed)]), sum(result.ours for result in timed)
        floor = sum(result.floor or 0 for result in timed) / total
        ratios = 1 - losses.sum() / total, float(gmean([result.speedup() for result in timed]))
        summary.add(name, len(own), np.sum(losses > 0), np.sum(losses > SMALL_LOSS), *ratios, floor or "")
    gaps = Table(
        "Shapes on which a peer was faster by over 0.5 ms",
        ["operation", "drawn shape", "ours", "peer", "its time", "ratio"],
    )
    for name, shape, result in sorted(
        ((name, *each) for name, own in results.items() for each in own), key=lambda row: row[2].speedup()
    ):
        if _loss(result) > SMALL_LOSS:
            gaps.add(
                name,
                shape,
                duration(result.ours),
                result.fastest_peer,
                duration(min(result.peers.values())),
                result.speedup(),
            )
    write_results("sweep", __doc__, [summary, gaps, growth()])


if __name__ == "__main__":
    main()
