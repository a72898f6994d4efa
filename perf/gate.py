"""The GPU gate: all that needs hardware, in under eight minutes, on a machine that may be offline.

It saves after each step, carries on past a failure, and names what it had to skip.
"""

import argparse
import hashlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from datetime import date
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
WHEELS = ROOT / ".wheels"


class Step(NamedTuple):
    name: str
    command: list[str]
    seconds: int
    needs: tuple[str, ...] = ()
    """Programs on the path, or modules."""


def steps(rehearse: bool) -> list[Step]:
    python, flag = [sys.executable, "-m"], ["--rehearse"] * rehearse
    patience = 10 if rehearse else 1
    workload = [*python, "perf.workload", *flag]
    tests = ["tests/sketches/test_golden.py"] if rehearse else ["-m", "not tooling", "-n", "12"]

    def sanitizer(tool: str) -> Step:
        wrapper = [] if rehearse else ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9"]
        return Step(tool, [*wrapper, *workload, "--cases"], 40 * patience, tuple(wrapper[:1]))

    return [
        Step(
            "tests", [*python, "pytest", "-q", "-p", "no:cacheprovider", *tests], 140, ("pytest", "xdist", "hypothesis")
        ),
        sanitizer("memcheck"),
        *[sanitizer("racecheck")] * (not rehearse),
        Step("benchmarks", [*python, "perf.gpu", "--seconds", "15", *flag], 200 * patience, ("torch",)),
        Step("ncu", [*python, "perf.nsight", "compute", *flag], 45 * patience, () if rehearse else ("ncu",)),
    ]


def kernel_hash() -> str:
    """Of all that only a GPU runs: its kernels and their launchers."""
    package = ROOT / "kernels" / "gpusketch_kernels"
    files = sorted(
        [package / "gpu.py", *(path for folder in ("cuda", "triton") for path in (package / folder).glob("*.*"))]
    )
    return hashlib.sha256(b"".join(path.name.encode() + path.read_bytes() for path in files)).hexdigest()[:16]


def add_wheels(folder: str) -> None:
    """Packages that the machine lacks may be brought along in .wheels/. They are installed for this run only."""
    if wheels := list(WHEELS.glob("*.whl")):
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-deps", "--target", folder, *wheels],
            check=False,
        )
        sys.path.append(folder)
        os.environ["PYTHONPATH"] = os.pathsep.join([os.getenv("PYTHONPATH", "."), folder])


def outcome_of(step: Step, log: Path) -> str:
    if missing := [name for name in step.needs if not (shutil.which(name) or find_spec(name))]:
        return f"skipped: no {', '.join(missing)}"
    with (
        log.open("w") as file,
        subprocess.Popen(step.command, cwd=ROOT, stdout=file, stderr=file, start_new_session=True) as process,
    ):
        try:
            return f"FAILED: see {log.name}" if process.wait(step.seconds) else "passed"
        except subprocess.TimeoutExpired:
            return f"FAILED: stopped after {step.seconds} s, see {log.name}"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="in the emulator, to find mistakes in the gate itself")
    parser.add_argument("--output", type=Path, help="default: perf/results, or for a rehearsal .cache/rehearsal")
    options = parser.parse_args()
    output = options.output or ROOT / (".cache/rehearsal" if options.rehearse else "perf/results")
    output.mkdir(parents=True, exist_ok=True)
    os.environ["GPUSKETCH_RESULTS"] = str(output.resolve())
    with tempfile.TemporaryDirectory() as packages:
        add_wheels(packages)
        from perf.machine import Machine
        from perf.report import Table, write_results

        card, table = Machine(options.rehearse).description, Table("Steps", ["step", "outcome", "seconds"])
        table.note = f"Run on {date.today()}. The kernel sources had the hash `{kernel_hash()}`."
        for step in steps(options.rehearse):
            started = time.monotonic()
            table.add(step.name, outcome_of(step, output / f"{step.name}.log"), round(time.monotonic() - started))
            write_results("gate", "The GPU gate", [table], card)
    sys.exit(any(row[1].startswith("FAILED") for row in table.rows))


if __name__ == "__main__":
    main()
