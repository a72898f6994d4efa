"""Matrix algorithms on the CPU.

Times are the best of repeated calls, side by side, on all cores. Errors are spectral, over the matrix's norm.
"""

import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator, svds

import gpusketch as gs
from gpusketch.bench import matrices
from gpusketch.bench.arena import Arena
from gpusketch.bench.timing import duration
from gpusketch_kernels.cpu.device import CPU
from perf import data
from perf.memory import resident_growth
from perf.report import Speedups, Table, new_figure, run_sections, save_figure, verdict

ARENA, RNG = Arena(CPU, seconds_each=1), np.random.default_rng(0)


def speed(_: Path) -> Table:
    table, a = Speedups("Speed"), RNG.standard_normal((4096, 4096), np.float32)
    for solves in (True, False):
        table.race(
            matrices.sparsify(ARENA, a, 0.05, solves), {"NumPy choice": 100, "NumPy mask": 5}, "4096 x 4096 to 5%"
        )
    tall = RNG.standard_normal((200_000, 500))
    for condition in (1, 1e10):
        tall = tall * np.geomspace(1, 1 / condition, 500) @ np.linalg.qr(RNG.normal(size=(500, 500)))[0]
        b = tall @ RNG.normal(size=500) + RNG.normal(size=len(tall)) / 100
        table.race(matrices.lstsq(ARENA, tall, b), {"": 3}, f"200,000 x 500, condition {condition:g}")
    extra = resident_growth(partial(gs.sparsify, a, density=0.05))
    return table.concluding(
        f"`sparsify` raises peak memory by {extra:.1f} MiB, for a result of {0.05 * a.size * 8 / 2**20:.1f} MiB."
    )


def _norm(operator: Any) -> float:
    return float(svds(operator, 1, tol=1e-4, return_singular_vectors=False, rng=0)[0])


def _error(a: Any, sample: Any) -> float:
    return _norm(aslinearoperator(a) - aslinearoperator(sample)) / _norm(a) if (sample != a).sum() else 0.0


def real_matrices(folder: Path) -> Table:
    table = Table(
        "SuiteSparse matrices",
        ["matrix", "non-zeros", "kept / asked, for half of them", "error at rtol = 0.1", "entries for that"],
    )
    for path in sorted(folder.glob("*.mtx")):
        a = scipy.io.mmread(path, spmatrix=False).tocsr()
        asked = a.count_nonzero() / 2
        kept = np.mean([gs.sparsify(a, density=asked / np.prod(a.shape), seed=seed).nnz for seed in range(100)])
        sample = gs.sparsify(a, rtol=0.1, seed=0)
        table.add(path.stem, a.count_nonzero(), f"{kept / asked:.3f}", _error(a, sample), sample.nnz)
    return table


def error_by_density(folder: Path) -> Table:
    densities, figure = (0.01, 0.02, 0.05, 0.1, 0.2), new_figure(9, 3.5)
    table = Table("Error by density, mean of 3 seeds", ["matrix", "sampling", *(f"{own:.0%}" for own in densities)])
    mnist = data.rows(folder, "MNIST")[::3]
    cases = {
        "centred MNIST": mnist - mnist.mean(axis=0),
        "rank 5 plus heavy-tailed noise": RNG.normal(size=(1000, 5)) @ RNG.normal(size=(5, 1000))
        + RNG.standard_t(2.2, (1000, 1000)),
    }
    for axes, (name, a) in zip(figure.subplots(1, 2), cases.items(), strict=True):
        for label, mix in (("half and half", 0.5), ("l1", 0), ("l2", 1), ("uniform", None)):

            def sample(density: float, seed: int, a: Any = a, mix: Any = mix) -> Any:
                if mix is None:
                    return a * (RNG.random(a.shape) < density) / density
                return gs.sparsify(a, density=density, mix=mix, seed=seed).toarray()

            errors = [float(np.mean([_error(a, sample(density, seed)) for seed in range(3)])) for density in densities]
            table.add(name, label, *errors)
            axes.loglog(densities, errors, "o-", label=label)
        axes.set(title=name, xlabel="density", ylabel="relative spectral error")
        axes.legend()
    return table.concluding(save_figure(figure, "sparsify", "Error against density"))


def _timed(call: Any) -> tuple[Any, float]:
    started = time.perf_counter()
    return call(), time.perf_counter() - started


def planted_pairs(_: Path) -> Table:
    table = Table(
        "100 pairs of correlation 0.6 among 50,000 x 50,000 rows, timed once",
        ["width", "method", "time", "recall", "peak MiB beside the input", ""],
    )
    for d in (256, 2048):
        x, y = (RNG.standard_normal((50_000, d), np.float32) for _ in range(2))
        y[:100] = 0.6 * x[:100] + 0.8 * y[:100]
        for method, sketch in (("exact", None), ("SRHT to 128", gs.SRHT(d, 128, 0))):
            gs.top_inner_products(x[:9], y[:9], 1, sketch=sketch)
            results: list[Any] = []
            call = partial(gs.top_inner_products, x, y, 100, sketch=sketch)
            peak = resident_growth(lambda call=call, results=results: results.extend(_timed(call)))
            (i, j, _values), seconds = results
            table.add(d, method, duration(seconds), f"{np.mean((i == j) & (i < 100)):.0%}", peak, verdict(peak < 2048))
    return table


def crossover(_: Path) -> Table:
    title = "The 50 entries of a sparse n x n product of dense factors, inner dimension n, m = 512, timed once"
    table = Table(title, ["n", "compressed_matmul", "top_k", "recovered", "exact tiled product"])
    for n in (512, 2048, 8192):
        product = scipy.sparse.random_array((n, n), density=50 / n**2, rng=RNG, dtype=np.float32).tocsr()
        product.data += 1
        b = gs.fwht(np.eye(n, dtype=np.float32))
        a = product @ b
        gs.compressed_matmul(a[:, :4], b[:4], 512)
        own, sketching = _timed(partial(gs.compressed_matmul, a, b, 512, seed=0))
        (i, j, values), decoding = _timed(partial(own.top_k, 50))
        exact = _timed(partial(gs.top_inner_products, a, b, 50))[1]
        table.add(
            n,
            duration(sketching),
            duration(decoding),
            f"{np.mean(np.abs(product[i, j] - values) < 1e-3):.0%}",
            duration(exact),
        )
    return table


if __name__ == "__main__":
    run_sections("matrices", __doc__, [speed, real_matrices, error_by_density, planted_pairs, crossover])
