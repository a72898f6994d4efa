"""The four float types that kernels read and write."""

import ml_dtypes
import numpy as np

FLOAT16 = np.dtype(np.float16)
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
FLOATS = frozenset({FLOAT16, BFLOAT16, FLOAT32, FLOAT64})


def accumulator(*dtypes: np.dtype) -> np.dtype:
    """The type that arithmetic on these floats is done in."""
    return FLOAT64 if FLOAT64 in dtypes else FLOAT32


def complex_of(real: np.dtype) -> np.dtype:
    return np.dtype(np.complex128 if real == FLOAT64 else np.complex64)
