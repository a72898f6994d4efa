"""Tensor sketching on GPUs and CPUs, checked against a NumPy reference."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpusketch import testing
from gpusketch.dispatch.check import KernelMismatchError
from gpusketch.dispatch.config import config_context, set_config
from gpusketch.dispatch.explain import explain
from gpusketch.sketches.fwht import fwht
from gpusketch.sketches.hadamard import SRHT, TensorSRHT
from gpusketch.sketches.hashing import CountSketch, TensorSketch

__version__ = "0.1.0"
