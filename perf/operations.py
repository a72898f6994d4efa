"""Every public operation, through every interface, as a contest at any shape and on any device."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
from sklearn import kernel_approximation
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline

import gpusketch as gs
from gpusketch.bench import contests, matrices, peers
from gpusketch.bench.arena import Arena, Contest
from gpusketch.bench.contests import floor_bytes
from gpusketch.bench.pooling import pooling
from gpusketch.sketches.recursive import fold_tree
from gpusketch_kernels.plan import Array, ceil_power_of_two
from perf.shapes import Shape

Operation = Callable[[Arena, Shape], Contest]
OPERATIONS: dict[str, Operation] = {}


def operation(name: str) -> Callable[[Operation], Operation]:
    return lambda make: OPERATIONS.setdefault(name, make)


def _plain(arena: Arena, s: Shape) -> Array:
    return s.input(arena, dense=True, wide=True)


@operation("fwht")
def _(arena: Arena, s: Shape) -> Contest:
    return contests.fwht(arena, replace(s, d=ceil_power_of_two(s.d)).input(arena, dense=True))


@operation("TensorSRHT")
def _(arena: Arena, s: Shape) -> Contest:
    return contests.tensor_srht(arena, [s.input(arena)] * s.degree, s.m)


@operation("TensorSRHT-real")
def _(arena: Arena, s: Shape) -> Contest:
    return contests.tensor_srht(arena, [s.input(arena) for _ in range(s.degree)], s.m, "real")


@operation("SRHT-axis-0")
def _(arena: Arena, s: Shape) -> Contest:
    tall, sketch, others = _plain(arena, s).T.copy(), gs.SRHT(s.d, s.m, 0), {}
    if s.m * s.d <= contests.MAX_PEER_ENTRIES:
        others["dense projection"] = partial(arena.device.xp.matmul, arena.random(s.m, s.d, tall.dtype), tall)
    if arena.torch:
        tensor = arena.tensor(tall)
        others["torch SRHT"] = partial(peers.torch_tensor_srht(arena, sketch, tensor), tensor.T)
    return Contest(arena, "SRHT, axis=0", partial(sketch, tall, axis=0), others, floor_bytes([tall.T], s.m))


@operation("TensorSketch")
def _(arena: Arena, s: Shape) -> Contest:
    return contests.tensor_sketch(arena, [s.input(arena)] * s.degree, s.m)


@operation("CountSketch-axis-0")
def _(arena: Arena, s: Shape) -> Contest:
    return contests.tall_count_sketch(arena, s.input(arena, dense=True).T, s.m)


@operation("TensorRandomProjection")
def _(arena: Arena, s: Shape) -> Contest:
    return contests.projection(arena, [s.input(arena)] * s.degree, min(s.m, 1 + (1 << 24) // (s.d * s.degree)))


@operation("RecursiveSketch")
def _(arena: Arena, s: Shape) -> Contest:
    x, sketch, others = _plain(arena, s), gs.RecursiveSketch((s.d,) * s.degree, s.m, 0), {}
    if arena.torch:
        tensor = arena.tensor(x)
        nodes = [peers.torch_tensor_srht(arena, node, tensor) for node in sketch.nodes]
        others["torch tree"] = partial(fold_tree, [tensor] * s.degree, lambda node, parts: nodes[node](*parts))
    return Contest(arena, "RecursiveSketch", partial(sketch, *[x] * s.degree), others, floor_bytes([x], s.m))


@operation("summed")
def _(arena: Arena, s: Shape) -> Contest:
    inputs, sketch = [s.input(arena)] * s.degree, gs.TensorSketch((s.d,) * s.degree, s.m, 0)
    rows = peers.sparse_product_and_fft(arena, sketch, inputs[0].dtype)
    others = {"sparse product and FFT, then sum": lambda: rows(*inputs).sum(axis=0)}
    return Contest(arena, "summed", partial(sketch.summed, *inputs), others, floor_bytes(inputs, 0))


@operation("apply_tensor")
def _(arena: Arena, s: Shape) -> Contest:
    dims = (max(2, round(s.d ** (1 / (order := min(s.degree + 1, 4))))),) * order
    x, sketch = _plain(arena, replace(s, d=prod(dims))), gs.TensorSketch(dims, s.m, 0)
    flat = sketch.kernel_tables.flattened
    whole = gs.CountSketch.from_tables((prod(dims),), s.m, {"buckets_0": flat.buckets[0], "signs_0": flat.signs[0]})
    others = {"sparse product": partial(peers.sparse_product_and_fft(arena, whole, x.dtype), x)}
    return Contest(
        arena, "apply_tensor", partial(sketch.apply_tensor, x.reshape(s.n, *dims)), others, floor_bytes([x], s.m)
    )


@operation("CountSketch.adjoint")
def _(arena: Arena, s: Shape) -> Contest:
    z, sketch, xp = _plain(arena, s), gs.CountSketch(s.m, s.d, 0), arena.device.xp
    buckets, signs = xp.asarray(sketch.tables["buckets_0"], int), xp.asarray(sketch.tables["signs_0"], z.dtype)
    others = {"take": lambda: z.take(buckets, axis=1) * signs}
    return Contest(arena, "CountSketch.adjoint", partial(sketch.adjoint, z), others, floor_bytes([z], s.m))


@operation("SRHT.adjoint")
def _(arena: Arena, s: Shape) -> Contest:
    z = _plain(arena, s)
    others = contests.dense_peers(arena, [z], s.m)
    return Contest(arena, "SRHT.adjoint", partial(gs.SRHT(s.m, s.d, 0).adjoint, z), others, floor_bytes([z], s.m))


@operation("face_split")
def _(arena: Arena, s: Shape) -> Contest:
    x = _plain(arena, s)[:, : max(2, int(s.m**0.5))]
    others = {"broadcast product": lambda: (x[:, :, None] * x[:, None]).reshape(len(x), -1)}
    return Contest(arena, "face_split", partial(gs.face_split, x, x), others, floor_bytes([x], x.shape[1] ** 2))


def _for_scikit_learn(arena: Arena, s: Shape) -> Array:
    """It takes seconds for a wide sparse matrix."""
    return s.input(arena, dense=s.d > 300, wide=True)


@operation("PolynomialSketch")
def _(arena: Arena, s: Shape) -> Contest:
    s = replace(s, d=min(s.d, 20_000))  # scikit-learn loops over the columns in Python
    return contests.polynomial_features(arena, _for_scikit_learn(arena, s), s.degree, s.m)


@operation("RBFSketch")
def _(arena: Arena, s: Shape) -> Contest:
    return contests.rbf_features(arena, s.input(arena, wide=True), min(s.m, 1 + (1 << 25) // s.d))


def _estimators(arena: Arena, x: Array, ours: Any, theirs: Any, method: str, *rest: Any) -> Contest:
    others = {} if arena.on_gpu else {"scikit-learn": partial(getattr(theirs, method), x, *rest)}
    return Contest(arena, f"{type(ours).__name__}.{method}", partial(getattr(ours, method), x, *rest), others)


def _fitting_polynomial(arena: Arena, s: Shape, estimator: Any) -> Contest:
    x, settings = _for_scikit_learn(arena, replace(s, d=min(s.d, 20_000))), {"degree": s.degree, "n_components": s.m}
    return _estimators(
        arena, x, estimator(**settings), kernel_approximation.PolynomialCountSketch(**settings), "fit_transform"
    )


OPERATIONS["PolynomialSketch.fit_transform"] = partial(_fitting_polynomial, estimator=gs.PolynomialSketch)
OPERATIONS["PolynomialCountSketch.fit_transform"] = partial(_fitting_polynomial, estimator=gs.PolynomialCountSketch)


@operation("RBFSketch.fit_transform")
def _(arena: Arena, s: Shape) -> Contest:
    settings: Any = {"gamma": "scale", "n_components": min(s.m, 1 + (1 << 23) // s.d)}
    ours, theirs = gs.RBFSketch(**settings), kernel_approximation.RBFSampler(**settings)
    return _estimators(arena, s.input(arena, wide=True), ours, theirs, "fit_transform")


def _ridge_problem(arena: Arena, s: Shape) -> tuple[Array, np.ndarray, Any, Any]:
    s = replace(s, n=max(s.n, 10), d=min(s.d, 2000), m=min(s.m, 4000))
    settings = {"degree": s.degree, "n_components": s.m}
    features = gs.PolynomialSketch(**settings), kernel_approximation.PolynomialCountSketch(**settings)
    return _for_scikit_learn(arena, s), np.arange(s.n) % 3, *features


@operation("SketchedRidge.fit")
def _(arena: Arena, s: Shape) -> Contest:
    x, y, ours, theirs = _ridge_problem(arena, s)
    return _estimators(arena, x, gs.SketchedRidge(ours), make_pipeline(theirs, Ridge()), "fit", y)


@operation("SketchedRidgeClassifier.predict")
def _(arena: Arena, s: Shape) -> Contest:
    x, y, ours, theirs = _ridge_problem(arena, s)
    pipeline = None if arena.on_gpu else make_pipeline(theirs, RidgeClassifier()).fit(x[:10], y[:10])
    return _estimators(arena, x, gs.SketchedRidgeClassifier(ours).fit(x[:10], y[:10]), pipeline, "predict")


def _on_tensors(arena: Arena, s: Shape, family: Any, plain: Any, backward: bool) -> Contest:
    x, sketch = arena.tensor(s.input(arena, dense=True)).requires_grad_(backward), family((s.d,) * s.degree, s.m, 0)

    def step(forward: Any) -> Any:
        z = forward(*[x] * s.degree)
        return arena.torch.autograd.grad(z, x, z.detach()) if backward else z

    others = {"plain torch": partial(step, plain(arena, sketch, x))}
    return Contest(arena, family.__name__, partial(step, sketch), others, (1 + backward) * floor_bytes([x], s.m))


for _family, _peer in ((gs.TensorSRHT, peers.torch_tensor_srht), (gs.TensorSketch, peers.torch_tensor_sketch)):
    for _step in ("forward", "backward"):
        OPERATIONS[f"torch-{_family.__name__}-{_step}"] = partial(
            _on_tensors, family=_family, plain=_peer, backward=_step == "backward"
        )


@operation("CompactBilinearPooling")
def _(arena: Arena, s: Shape) -> Contest:
    side = min(28, int((s.n / s.degree) ** 0.5) + 1)
    return pooling(arena, s.degree, min(s.d, 2048), side, s.m, shared=s.layout != "columns")


@operation("sparsify")
def _(arena: Arena, s: Shape) -> Contest:
    return matrices.sparsify(arena, _plain(arena, s), 0.05)


@operation("lstsq")
def _(arena: Arena, s: Shape) -> Contest:
    a = np.random.default_rng(0).normal(size=(max(s.n, 8), min(s.d, 1000) + 1))
    return matrices.lstsq(arena, *(arena.device.matrix(part.copy()) for part in (a[:, 1:], a[:, 0])))


def _distinct_rows(arena: Arena, s: Shape) -> Array:
    return _plain(arena, replace(s, n=max(1, min(s.n, 4000, (1 << 22) // s.d))))


@operation("top_inner_products")
def _(arena: Arena, s: Shape) -> Contest:
    x = _distinct_rows(arena, s)
    return matrices.top_inner_products(arena, x, x[::-1].copy(), 10 * s.degree**2)


@operation("compressed_matmul")
def _(arena: Arena, s: Shape) -> Contest:
    a = _plain(arena, replace(s, n=min(s.n, 2000)))
    return matrices.compressed_matmul(arena, a, a.T.copy(), s.m)


@operation("sampled_matmul")
def _(arena: Arena, s: Shape) -> Contest:
    b = _plain(arena, replace(s, d=min(s.d, 2000)))
    return matrices.sampled_matmul(arena, b.T.copy(), b, 1 + s.n // 10)
