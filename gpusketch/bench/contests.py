"""Each sketch and estimator, with its peers. Every contender allocates its own result."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import scipy.linalg
from sklearn import kernel_approximation

import gpusketch as gs
from gpusketch.bench import peers
from gpusketch.bench.arena import Arena, Call, Contest, installed
from gpusketch.dispatch.batches import each_once
from gpusketch_kernels.dtypes import accumulator
from gpusketch_kernels.plan import Array
from gpusketch_kernels.sparse import is_sparse

# The peers that hold a dense (d, m) matrix stay out above this size.
MAX_PEER_ENTRIES = 1 << 27


def floor_bytes(inputs: Sequence[Array], m: int) -> int:
    read = sum(2 * x.data.nbytes if is_sparse(x) else x.nbytes for x in {id(x): x for x in inputs}.values())
    return read + inputs[0].shape[0] * m * inputs[0].dtype.itemsize


def _dims(inputs: Sequence[Array]) -> list[int]:
    return [x.shape[1] for x in inputs]


def _torch_peers(arena: Arena, name: str, make: Any, inputs: Sequence[Array], m: int) -> dict[str, Call]:
    if not arena.torch or is_sparse(inputs[0]):
        return {}
    tensors = each_once(arena.tensor, inputs)
    forms = arena.torch_forms(name, function := make(tensors[0]), *tensors)
    if not arena.on_gpu:
        forms[f"torch {name}, in tiles"] = partial(peers.in_tiles(arena, function, m), *tensors)
    return forms


def scikit_learn_polynomial(arena: Arena, x: Array, degree: int, m: int) -> dict[str, Call]:
    if arena.on_gpu:
        return {}
    theirs = kernel_approximation.PolynomialCountSketch(degree=degree, n_components=m, random_state=0).fit(x[:1])
    return {"scikit-learn PolynomialCountSketch": partial(theirs.transform, x)}


def dense_peers(arena: Arena, inputs: Sequence[Array], m: int) -> dict[str, Call]:
    if m * sum(_dims(inputs)) > MAX_PEER_ENTRIES:
        return {}
    dtype = inputs[0].dtype
    matrices = [
        arena.random(d, m, dtype if dtype.itemsize > 2 or arena.torch else accumulator(dtype)) for d in _dims(inputs)
    ]
    if arena.torch and not is_sparse(inputs[0]) and (arena.on_gpu or dtype.itemsize == 2):
        return arena.torch_forms(
            "dense projection", peers.dense_projection([*map(arena.tensor, matrices)]), *each_once(arena.tensor, inputs)
        )
    return {"BLAS dense projection": partial(peers.dense_projection(matrices), *inputs)}


def fwht(arena: Arena, x: Array) -> Contest:
    length = x.shape[1]
    others = _torch_peers(arena, "Hadamard", partial(peers.torch_hadamard, arena, length), [x], length)
    if not arena.on_gpu and x.itemsize > 2 and (package := installed("fht_cpu")):
        others["fht-cpu"] = partial(package.fht, x, inplace=False)
    return Contest(arena, "fwht", partial(gs.fwht, x), others, 2 * x.nbytes)


def tensor_srht(arena: Arena, inputs: Sequence[Array], m: int, signs: str = "complex") -> Contest:
    sketch = gs.TensorSRHT(_dims(inputs), m, 0, signs=signs)
    others = _torch_peers(arena, "SRHT", partial(peers.torch_tensor_srht, arena, sketch), inputs, m)
    others |= dense_peers(arena, inputs, m)
    if arena.on_gpu and arena.torch and not is_sparse(inputs[0]):
        # A copy stands in for the best possible stand-alone transform, so this peer's result is not the sketch.
        tensors = each_once(arena.tensor, inputs)
        unfused = peers.torch_tensor_srht(arena, sketch, tensors[0], transform=arena.torch.clone)
        others["unfused, transform at copy speed"] = partial(unfused, *tensors)
    return Contest(arena, f"TensorSRHT, {signs} signs", partial(sketch, *inputs), others, floor_bytes(inputs, m))


def tensor_sketch(arena: Arena, inputs: Sequence[Array], m: int) -> Contest:
    sketch = gs.TensorSketch(_dims(inputs), m, 0)
    others = _torch_peers(arena, "scatter and FFT", partial(peers.torch_tensor_sketch, arena, sketch), inputs, m)
    library = "CuPy" if arena.on_gpu else "SciPy"
    others[f"{library} sparse product and FFT"] = partial(
        peers.sparse_product_and_fft(arena, sketch, inputs[0].dtype), *inputs
    )
    if arena.on_gpu and not is_sparse(inputs[0]) and len(inputs) > 1:
        others["CuPy scatter and FFT"] = partial(peers.scatter_and_fft(arena, sketch), *inputs)
    return Contest(arena, "TensorSketch", partial(sketch, *inputs), others, floor_bytes(inputs, m))


def tall_count_sketch(arena: Arena, tall: Array, m: int) -> Contest:
    sketch = gs.CountSketch(tall.shape[0], m, 0)
    (matrix,) = peers.hash_matrices(arena, sketch, accumulator(tall.dtype))
    others: dict[str, Call] = {"sparse product": lambda: matrix @ tall.astype(matrix.dtype, copy=False)}
    if not arena.on_gpu and tall.itemsize > 2:
        by_columns = matrix.tocsc()
        others["sparse product, CSC"] = lambda: by_columns @ tall
        others["clarkson_woodruff_transform"] = partial(scipy.linalg.clarkson_woodruff_transform, tall, m, 0)
    return Contest(arena, "CountSketch, axis=0", partial(sketch, tall, axis=0), others, floor_bytes([tall.T], m))


def projection(arena: Arena, inputs: Sequence[Array], m: int) -> Contest:
    sketch = gs.TensorRandomProjection(_dims(inputs), m, 0)
    return Contest(
        arena,
        "TensorRandomProjection",
        partial(sketch, *inputs),
        dense_peers(arena, inputs, m),
        floor_bytes(inputs, m),
    )


def polynomial_features(arena: Arena, x: Array, degree: int, m: int) -> Contest:
    model = gs.PolynomialSketch(degree, n_components=m, random_state=0).fit(x)
    others = scikit_learn_polynomial(arena, x, degree, m) or tensor_sketch(arena, [x] * degree, m).peers
    return Contest(arena, "PolynomialSketch.transform", partial(model.transform, x), others, floor_bytes([x], m))


def rbf_features(arena: Arena, x: Array, m: int) -> Contest:
    model, xp, others = gs.RBFSketch(1.0, m, 0).fit(x), arena.device.xp, {}
    if arena.on_gpu:
        real = accumulator(x.dtype)
        weights, offsets = arena.random(x.shape[1], m, real), arena.random(1, m, real)
        others["CuPy product and cosine"] = lambda: (
            xp.cos(x.astype(real, copy=False) @ weights + offsets) * (2 / m) ** 0.5
        )
    elif x.shape[1] * m <= MAX_PEER_ENTRIES:
        theirs = kernel_approximation.RBFSampler(n_components=m, random_state=0).fit(x[:1])
        others["scikit-learn RBFSampler"] = partial(theirs.transform, x)
    return Contest(arena, "RBFSketch.transform", partial(model.transform, x), others, floor_bytes([x], m))


def main_contests(arena: Arena, n_rows: int, d: int, m: int, degree: int) -> Iterator[Contest]:
    x = arena.random(n_rows, d)
    yield polynomial_features(arena, x, degree, m)
    yield rbf_features(arena, x, m)
    yield tensor_srht(arena, [x] * degree, m)
    yield tensor_sketch(arena, [x] * degree, m)
    yield fwht(arena, arena.random(n_rows, 1 << (d - 1).bit_length()))
