"""What a call would do, without doing it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpusketch.dispatch.primitive import Step, rehearsal


@dataclass(frozen=True, repr=False)
class Explanation:
    """The primitives that a call runs. Printing it gives their kernels, launch shapes and bytes."""

    steps: tuple[Step, ...]

    @property
    def bytes_moved(self) -> int:
        """Operands read and results written by all steps. Tables and workspaces are not counted."""
        return sum(step.bytes_read + step.bytes_written for step in self.steps)

    def __repr__(self) -> str:
        tiles: dict[tuple[str, str], list[Step]] = {}
        for step in self.steps:
            tiles.setdefault((step.primitive, step.plan.variant), []).append(step)
        lines = []
        for (primitive, variant), steps in tiles.items():
            lines.append(
                f"{primitive} on {steps[0].device}: {sum(step.n_rows for step in steps):,} rows"
                f"{f' in {len(steps)} tiles' if len(steps) > 1 else ''}, "
                f"reads {sum(step.bytes_read for step in steps):,} bytes, "
                f"writes {sum(step.bytes_written for step in steps):,}"
            )
            launches = steps[0].plan.launches(steps[0].n_rows)
            lines += [f"  {launch}" for launch in launches] or [f"  {variant}"]
        return "\n".join(lines) or "nothing to run"


def explain(operation: Callable[..., Any], *inputs: Any, **options: Any) -> Explanation:
    """The route, launch shapes and bytes of ``operation(*inputs, **options)``, for a sketch or `fwht`.

    No kernel of ours is compiled or run.

    >>> import numpy as np, gpusketch as gs
    >>> gs.explain(gs.SRHT(100, 32), np.ones((1, 100), np.float32))
    hadamard_product on cpu: 1 rows, reads 400 bytes, writes 128
      numba hadamard_product[float32]: 1 blocks of 1 threads
    """
    if options.get("out") is not None:
        raise TypeError("explain takes no out: it would leave that array half written")
    steps: list[Step] = []
    token = rehearsal.set(steps)
    try:
        with np.errstate(all="ignore"):  # array code between the primitives sees unwritten memory
            operation(*inputs, **options)
    finally:
        rehearsal.reset(token)
    return Explanation(tuple(steps))
