"""Peak memory as Linux counts it, which takes in every library's allocations."""

import ctypes
import gc
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any


def status_in_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def resident_growth(call: Callable[[], Any]) -> float:
    """In MiB, with the result. Freed memory goes back to the system first, so that the call cannot reuse it unseen."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status_in_mib("VmRSS")
    call()
    return status_in_mib("VmHWM") - before
