"""Tables of results, as the Markdown pages in perf/results."""

import os
import platform
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

RESULTS = Path(os.getenv("GPUSKETCH_RESULTS", Path(__file__).with_name("results")))
PACKAGES = "numpy", "scipy", "numba", "scikit-learn", "torch", "triton", "cupy-cuda13x", "cupy-cuda12x"


def _cell(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _line(cells: Iterable[Any]) -> str:
    return f"| {' | '.join(map(_cell, cells))} |"


@dataclass
class Table:
    title: str
    columns: Sequence[str]
    rows: list[Sequence[Any]] = field(default_factory=list)
    note: str = ""

    def add(self, *cells: Any) -> None:
        print(_line(cells), flush=True)
        self.rows.append(cells)

    def __str__(self) -> str:
        grid = "\n".join(map(_line, [self.columns, ["---"] * len(self.columns), *self.rows]))
        return "\n\n".join(filter(None, [f"## {self.title}", grid, self.note]))


def duration(seconds: float) -> str:
    unit, size = next(each for each in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 0)) if seconds >= each[1])
    return f"{_cell(seconds / (size or 1e-9))} {unit}"


def versions() -> str:
    found = [f"Python {platform.python_version()}"]
    for package in PACKAGES:
        try:
            found.append(f"{package} {version(package)}")
        except PackageNotFoundError:
            continue
    return ", ".join(found)


def processor() -> str:
    from numba import config
    from llvmlite.binding import get_host_cpu_name

    return f"{config.NUMBA_NUM_THREADS} {platform.machine()} cores ({get_host_cpu_name()})"


def write_results(name: str, method: str | None, tables: Iterable[Table], hardware: str | None = None) -> None:
    """`method` is the benchmark's docstring, whose first line becomes the title."""
    title, _, rest = (method or name).strip().partition("\n")
    origin = f"From `python -m perf.{name}` on {hardware or processor()}, with {versions()}."
    parts = [f"# {title.rstrip('.')}", rest.strip(), origin, *map(str, tables)]
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{name}.md").write_text("\n\n".join(filter(None, parts)) + "\n", encoding="utf-8")
