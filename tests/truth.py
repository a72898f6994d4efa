"""Each sketch as an explicit matrix, from its tables and the textbook. It uses neither kernels nor the reference."""

from functools import reduce

import ml_dtypes
import numpy as np
import scipy.linalg

import gpusketch as gs
from gpusketch_kernels.dtypes import FLOAT16, FLOAT32, FLOAT64, bfloat16

FLOATS = [FLOAT16, bfloat16(), FLOAT32, FLOAT64]

FAMILIES = {
    "srht-real": lambda dims, m, seed=0: gs.TensorSRHT(dims, m, seed, signs="real"),
    "srht-complex": lambda dims, m, seed=0: gs.TensorSRHT(dims, m, seed),
    "tensor-sketch": lambda dims, m, seed=0: gs.TensorSketch(dims, m, seed),
    "rademacher": lambda dims, m, seed=0: gs.TensorRandomProjection(dims, m, seed),
    "gaussian": lambda dims, m, seed=0: gs.TensorRandomProjection(dims, m, seed, distribution="gaussian"),
    "recursive-srht": lambda dims, m, seed=0: gs.RecursiveSketch(dims, m, seed),
    "recursive-sketch": lambda dims, m, seed=0: gs.RecursiveSketch(dims, m, seed, node="tensor_sketch"),
}


def kron_rows(*factors):
    return reduce(lambda a, b: np.einsum("...i,...j->...ij", a, b).reshape(*a.shape[:-1], -1), factors)


def _hadamard_rows(rows, d):
    """H of a large size is the Kronecker product of two small ones."""
    small = scipy.linalg.hadamard(2048, np.int8)
    return small[rows // 2048][:, np.arange(d) // 2048] * small[rows % 2048][:, np.arange(d) % 2048]


def _factors(sketch):
    tables = sketch.tables
    for k, d in enumerate(sketch.dims):
        if isinstance(sketch, gs.TensorRandomProjection):
            yield tables[f"matrix_{k}"].T.astype(float)
        else:
            signs = tables[f"signs_{k}"].astype(float)
            diagonal = signs[0] if len(signs) == 1 else (signs[0] + 1j * signs[1]) / np.sqrt(2)
            yield _hadamard_rows(tables[f"rows_{k}"], d) * diagonal


def _scaled(products, m):
    if products.dtype.kind != "c":
        return products / np.sqrt(m)
    return np.ascontiguousarray(products).view(float)[..., :m] / np.sqrt(m / 2)


def _tree(sketch, leaves, join):
    nodes = iter(sketch.nodes)

    def subtree(part):
        node, half = next(nodes), (len(part) + 1) // 2
        return join(node, [side[0] if len(side) == 1 else subtree(side) for side in (part[:half], part[half:]) if side])

    return subtree(leaves)


def matrix_of(sketch):
    """(m, prod(dims))."""
    if isinstance(sketch, gs.RecursiveSketch):
        return _tree(
            sketch, [np.eye(d) for d in sketch.dims], lambda node, parts: matrix_of(node) @ reduce(np.kron, parts)
        )
    if not isinstance(sketch, gs.TensorSketch):
        return _scaled(kron_rows(*_factors(sketch)).T, sketch.m).T
    tables, factors = sketch.tables, range(len(sketch.dims))
    buckets = reduce(np.add.outer, (tables[f"buckets_{k}"] for k in factors)).ravel() % sketch.m
    return (buckets == np.arange(sketch.m)[:, None]) * kron_rows(*(tables[f"signs_{k}"] for k in factors)).astype(float)


def apply(sketch, *inputs):
    """A factor at a time, for sizes at which the whole matrix is too large."""
    inputs = [np.asarray(x.toarray() if hasattr(x, "toarray") else x, float) for x in inputs]
    if isinstance(sketch, gs.RecursiveSketch):
        return _tree(sketch, inputs, lambda node, parts: apply(node, *parts))
    if not isinstance(sketch, gs.TensorSketch):
        return _scaled(np.prod([x @ own.T for x, own in zip(inputs, _factors(sketch), strict=True)], axis=0), sketch.m)
    spectrum = 1
    for k, x in enumerate(inputs):
        hashes = sketch.tables[f"signs_{k}"].astype(float), (np.arange(x.shape[-1]), sketch.tables[f"buckets_{k}"])
        counts = x.reshape(-1, x.shape[-1]) @ scipy.sparse.csr_array(hashes, (x.shape[-1], sketch.m))
        spectrum = spectrum * np.fft.fft(counts.reshape(*x.shape[:-1], sketch.m))
    return np.fft.ifft(spectrum).real


def assert_close(got, expected, slack=1):
    """To the rounding of `got`'s type: under 1% of the largest value in bfloat16, and 4e-6 in float32."""
    expected = np.asarray(expected, float)
    assert got.shape == expected.shape
    tolerance = slack * float(ml_dtypes.finfo(got.dtype).eps) * {2: 1, 4: 32, 8: 512}[got.itemsize]
    np.testing.assert_allclose(got.astype(float), expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=0))


def normal(rng, shape, dtype=FLOAT32):
    return rng.normal(size=shape).astype(dtype)
