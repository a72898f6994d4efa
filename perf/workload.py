"""Something for a profiler or a sanitizer to watch: chosen operations once warm, or every kernel's small case."""

import argparse
from collections.abc import Callable
from functools import partial

import gpusketch as gs
from gpusketch.bench import contests, matrices
from gpusketch.bench.arena import Arena, Contest
from gpusketch.selfcheck import check_every_kernel
from gpusketch_kernels.dtypes import FLOAT32, bfloat16, dtype_named
from gpusketch_kernels.plan import Array
from perf.machine import Machine

OPERATIONS: dict[str, Callable[[Arena, Array, int, int], Contest]] = {
    "fwht": lambda arena, x, m, degree: contests.fwht(arena, x),
    "tensor_srht": lambda arena, x, m, degree: contests.tensor_srht(arena, [x] * degree, m),
    "tensor_sketch": lambda arena, x, m, degree: contests.tensor_sketch(arena, [x] * degree, m),
    "tall_count_sketch": lambda arena, x, m, degree: contests.tall_count_sketch(arena, x, m),
    "projection": lambda arena, x, m, degree: contests.projection(arena, [x] * degree, m),
    "polynomial": lambda arena, x, m, degree: contests.polynomial_features(arena, x, degree, m),
    "pooling": lambda arena, x, m, degree: Contest(
        arena, "summed", partial(gs.TensorSketch(x.shape[1:] * 3, m).summed, x, x, x)
    ),
    "sparsify": lambda arena, x, m, degree: matrices.sparsify(arena, x, 0.05, solves=False),
    "rbf": lambda arena, x, m, degree: contests.rbf_features(arena, x, m),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operations", nargs="*", metavar="OPERATION", help=f"default: all of {', '.join(OPERATIONS)}")
    for name, default in (("rows", 32768), ("columns", 1024), ("components", 4096), ("degree", 2)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--dtype", type=dtype_named, default=FLOAT32)
    parser.add_argument("--kernels", default="auto")
    parser.add_argument("--cases", action="store_true", help="run and check every kernel's small case instead")
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.operations) - set(OPERATIONS):
        parser.error(f"unknown operations: {', '.join(unknown)}")
    machine = Machine(options.rehearse)
    if options.cases:
        outcomes = check_every_kernel(machine.gpu, (FLOAT32,) if options.rehearse else (FLOAT32, bfloat16()))
        raise SystemExit("\n".join(outcome.mismatch for outcome in outcomes if outcome.mismatch) or 0)

    x, cuda = machine.arena.random(machine.scaled(options.rows), options.columns, options.dtype), machine.gpu.xp.cuda
    with gs.config_context(kernels=options.kernels):
        calls = [
            OPERATIONS[name](machine.arena, x, machine.scaled(options.components, 64), options.degree).ours
            for name in options.operations or OPERATIONS
        ]
        calls.append(machine.arena.copy_of(1 << machine.scaled(30, 12)))  # the ceiling, measured the same way
        for call in calls:
            call()
        cuda.Device().synchronize()
        cuda.profiler.start()
        for call in calls:
            call()
        cuda.Device().synchronize()
        cuda.profiler.stop()


if __name__ == "__main__":
    main()
