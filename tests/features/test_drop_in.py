"""`PolynomialCountSketch` against scikit-learn's."""

import inspect

import numpy as np
import pytest
import scipy.sparse
from sklearn.kernel_approximation import PolynomialCountSketch as Theirs

import gpusketch as gs
from tests.truth import assert_close

SETTINGS = [{}, {"degree": 1, "coef0": 2}, {"degree": 3, "gamma": 0.3, "coef0": 4, "n_components": 97}, {"gamma": 0}]


def test_same_arguments_and_defaults():
    def described(cls):
        return [(each.name, each.kind, each.default) for each in inspect.signature(cls).parameters.values()]

    assert described(gs.PolynomialCountSketch) == described(Theirs)


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_same_hashes_and_features(backend, settings, digits):
    x = digits[0][:6]
    theirs = Theirs(random_state=3, **settings).fit(x)
    ours = gs.PolynomialCountSketch(random_state=3, **settings).fit(backend.put(x))
    for name in ("indexHash_", "bitHash_"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), strict=True)
    assert_close(backend.run(ours.transform, x), theirs.transform(x))
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_sparse_input(each_device, settings, digits):
    x = scipy.sparse.csc_matrix(digits[0][:6])
    ours = gs.PolynomialCountSketch(random_state=3, **settings)
    assert_close(each_device.run(ours.fit_transform, x), Theirs(random_state=3, **settings).fit_transform(x))


def test_a_random_state_is_advanced_alike(digits):
    states = np.random.RandomState(0), np.random.RandomState(0)
    Theirs(random_state=states[0]).fit(digits[0])
    gs.PolynomialCountSketch(random_state=states[1]).fit(digits[0])
    assert states[0].rand() == states[1].rand()


@pytest.mark.parametrize(("given", "result"), [("f4", "f4"), ("f8", "f8"), ("f2", "f8"), ("u1", "f8")])
def test_only_float32_changes_its_type(given, result):
    assert gs.PolynomialCountSketch().fit_transform(np.ones((2, 3), given)).dtype == result


def test_hashes_can_be_adopted(digits):
    x = digits[0][:6]
    theirs, ours = Theirs(random_state=0).fit(x), gs.PolynomialCountSketch(random_state=1).fit(x)
    ours.indexHash_, ours.bitHash_ = theirs.indexHash_, theirs.bitHash_
    assert_close(ours.transform(x), theirs.transform(x))
    with pytest.raises(ValueError, match="indices from 0 to 99"):
        ours.indexHash_ = theirs.indexHash_ + 100
