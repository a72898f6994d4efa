"""A seed gives the same sketch in every release. These values must never change."""

import hashlib

import numpy as np
import pytest

import gpusketch as gs


def digest(sketch):
    tables = b"".join(name.encode() + table.astype("<f8").tobytes() for name, table in sorted(sketch.tables.items()))
    return hashlib.sha256(tables).hexdigest()[:16]


def probe(sketch):
    """Pins what the tables mean: their order, the scale and the layout of the output."""
    return sketch(*(np.cos(np.arange(d)) for d in sketch.dims)) @ np.sin(1 + np.arange(sketch.m))


@pytest.mark.parametrize(
    ("make", "tables", "value"),
    [
        (lambda: gs.SRHT(20, 70, 1), "9855867146bbed47", -0.309469892391),
        (lambda: gs.SRHT(784, 3000, 2**70), "018c5d40fc588b95", -12.7730747454),
        (lambda: gs.TensorSRHT((5, 300), 1001, 3), "ed625bd193b47ef6", -12.2755084021),
        (lambda: gs.TensorSRHT((200, 9, 64), 300, 4, signs="real"), "0475e5da76d69897", -88.3670673851),
        (lambda: gs.CountSketch(200_000, 97, 5), "46546aabcdc7f196", -154.205426937),
        (lambda: gs.TensorSketch((30, 7, 30), 64, 6), "4937fd249bb43ccf", -27.7113379516),
        (lambda: gs.TensorRandomProjection((9, 70), 33, 7), "99e56e13cc0780cf", 11.6021822685),
        (
            lambda: gs.TensorRandomProjection((9, 70), 33, 8, distribution="gaussian"),
            "6667207f1d6f1b6a",
            -2.72366809045,
        ),
        (lambda: gs.RecursiveSketch((3, 4, 5, 6, 7), 140, 9), "a0d4013fc9eeee93", -2.29562680074),
        (lambda: gs.RecursiveSketch((3, 4, 5), 32, 10, node="tensor_sketch"), "6f9db2ac8b4b262a", 0.573100076256),
    ],
)
def test_sketches(make, tables, value):
    assert digest(make()) == tables
    assert probe(make()) == pytest.approx(value, rel=1e-9)


@pytest.mark.parametrize(
    ("model", "value"),
    [
        (gs.PolynomialSketch(3, 0.1, 1, 100, "series", 0), -3.88392474016),
        (gs.PolynomialSketch(3, 0.1, 1, 100, "tensor_srht", 0), 7.81149677033),
        (gs.PolynomialSketch(3, 0.1, 1, 100, "tensor_sketch", 0), -0.0879147539585),
        (gs.PolynomialSketch(3, 0.1, 1, 100, "projection", 0), 11.1088883321),
        (gs.PolynomialSketch(3, 0.1, 1, 100, "recursive", 0), -5.39441872562),
        (gs.RBFSketch(0.02, 200, 0), -0.902020006231),
    ],
)
def test_estimators(model, value):
    features = model.fit_transform(np.cos(np.arange(600).reshape(30, 20) ** 2) + 1)
    assert features[0] @ np.sin(1 + np.arange(model.n_components)) == pytest.approx(value, rel=1e-9)
