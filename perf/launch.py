"""The Python cost of a warm GPU call.

CuPy is replaced by objects that do nothing, so this is gpusketch's own share, measured on the CPU. CuPy's allocation
and launch come on top; the GPU gate measures the whole.
"""

import sys
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

import gpusketch as gs
from gpusketch.bench.timing import Stopwatch, duration
from gpusketch_kernels.dtypes import FLOAT32
from perf.report import Table, verdict, write_results


class Array:
    __module__ = "cupy"
    ndim, size, itemsize, dtype = 2, 1, 4, FLOAT32
    data, flags = SimpleNamespace(ptr=512, device_id=0), SimpleNamespace(c_contiguous=True)

    def __init__(self, shape: tuple[int, ...], dtype: Any = None) -> None:
        self.shape, self.strides = shape, (4 * shape[-1], 4)


class Card(nullcontext[None]):
    compute_capability, attributes = "90", {"MaxSharedMemoryPerBlockOptin": 227 << 10, "MultiProcessorCount": 132}


def _table(host: np.ndarray) -> Array:
    copy = Array(host.shape)
    copy.dtype = host.dtype
    return copy


def main() -> None:
    stream = SimpleNamespace(is_capturing=bool, synchronize=bool)
    module = SimpleNamespace(get_function=lambda name: lambda *args, **kwargs: None)
    cuda = SimpleNamespace(Device=Card, get_current_stream=lambda device=-1: stream, using_allocator=nullcontext)
    fake: Any = SimpleNamespace(cuda=cuda, empty=Array, asarray=_table, RawModule=lambda **_: module)
    sys.modules["cupy"] = fake
    gs.set_config(check="never")
    x, y, table = Array((64, 1024)), Array((64, 1024)), Table("One call", ["call", "time", "target", ""])
    pair = gs.TensorSRHT((1024, 1024), 4096)
    calls = {
        "fwht": partial(gs.fwht, x),
        "CountSketch": partial(gs.CountSketch(1024, 256), x),
        "TensorSRHT, one input twice": partial(pair, x, x),
        "TensorSRHT, two inputs": partial(pair, x, y),
    }
    for name, seconds in Stopwatch().race(calls).items():
        table.add(name, duration(seconds), "under 20 µs", verdict(seconds < 20e-6))
    write_results("launch", __doc__, [table])


if __name__ == "__main__":
    main()
