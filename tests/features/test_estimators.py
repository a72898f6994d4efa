"""What all estimators share: scikit-learn's conventions, and the refusal of bad input."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpusketch as gs
from tests.truth import assert_close

MAPS = [
    gs.PolynomialSketch(n_components=300, random_state=0),
    gs.PolynomialCountSketch(random_state=0),
    gs.RBFSketch(n_components=100, random_state=0),
]
every_map = pytest.mark.parametrize("model", MAPS, ids=lambda model: type(model).__name__)


@parametrize_with_checks(
    [
        *(gs.PolynomialSketch(), gs.PolynomialSketch(3, coef0=1, n_components=32, method="series")),
        *(gs.PolynomialCountSketch(), gs.RBFSketch()),
        gs.SketchedRidge(gs.PolynomialSketch(coef0=1, n_components=512, random_state=0)),
        gs.SketchedRidgeClassifier(gs.RBFSketch(n_components=128, random_state=0)),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_pickles_work_in_another_process(digits, project_environment):
    x, y = digits[0][:50], digits[1][:50]
    calls = [clone(model).fit(x).transform for model in MAPS] + [gs.SketchedRidge(MAPS[0]).fit(x, y).predict]
    expected = [call(x) for call in calls]
    program = "import pickle as p, sys; fs, x = p.load(sys.stdin.buffer); p.dump([f(x) for f in fs], sys.stdout.buffer)"
    output = subprocess.check_output(
        [sys.executable, "-c", program], input=pickle.dumps((calls, x)), env=project_environment
    )
    np.testing.assert_equal(pickle.loads(output), expected)


@every_map
def test_grid_search_in_two_processes(model, digits):
    grid = {f"{type(model).__name__.lower()}__n_components": [4, 256]}
    search = GridSearchCV(make_pipeline(model, RidgeClassifier(0.01)), grid, cv=2, n_jobs=2).fit(*digits)
    assert list(search.best_params_.values()) == [256] and search.best_score_ > 0.9


@every_map
def test_data_frames_and_names(model, digits):
    frame = pd.DataFrame(digits[0][:5], index=list("abcde")).add_prefix("pixel")
    model = clone(model).set_output(transform="pandas").fit(frame)
    width = model.n_components
    features = model.set_params(n_components=7).transform(frame)  # takes effect at the next fit
    assert list(features.columns) == [f"{type(model).__name__.lower()}{i}" for i in range(width)]
    assert list(features.index) == list("abcde")
    with pytest.raises(ValueError, match="feature names should match"):
        model.transform(frame.iloc[:, ::-1])


@every_map
@pytest.mark.parametrize("value", [np.nan, -np.inf])
@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
def test_non_finite_input_is_refused_by_place(each_device, model, value, store, digits):
    x = digits[0][:9].copy()
    fitted = clone(model).fit(x)
    x[7, 12] = value
    for call in (clone(model).fit, fitted.transform):
        with pytest.raises(ValueError, match="NaN or infinity, first at row 7, column 12"):
            call(each_device.put(store(x)))


@pytest.mark.parametrize("method", ["auto", "tensor_sketch", "recursive"])
def test_overflow_is_reported(each_device, method, digits):
    x = digits[0][:9].astype("f4")
    x[4] *= 1e15
    with pytest.raises(ValueError, match=r"row 4 overflow float32.*use float64"):
        each_device.run(gs.PolynomialSketch(3, n_components=64, method=method).fit_transform, x)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (gs.PolynomialSketch(coef0=-1), "coef0 must be at least 0, got -1"),
        (gs.PolynomialCountSketch(coef0=-1), "coef0 must be at least 0, got -1"),
        (gs.PolynomialSketch(degree=0), "degree must be at least 1"),
        (gs.PolynomialSketch(gamma=np.nan), "gamma must be finite"),
        (gs.PolynomialSketch(n_components=0), "n_components must be at least 1"),
        (gs.PolynomialSketch(method="fft"), "method must be one of"),
        (gs.RBFSketch(gamma="auto"), "gamma must be one of 'scale'"),
        (gs.RBFSketch(device="gpu"), "device must be 'cpu', 'cuda' or 'cuda:N'"),
    ],
)
def test_bad_settings(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.ones((3, 3)))


def test_asking_for_a_gpu_without_cupy_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RuntimeError, match="install gpusketch with its cuda13 or cuda12 extra"):
        gs.PolynomialSketch(device="cuda").fit(np.ones((3, 3)))


@pytest.mark.parametrize("model", MAPS[::2], ids=["polynomial", "rbf"])
@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
def test_host_data_streams_through_a_gpu(model, store, digits, monkeypatch, tmp_path):
    monkeypatch.setattr("gpusketch.features.feature_map.STREAMED_BYTES", 8000)
    x = digits[0][:23].astype("f4")
    out = np.lib.format.open_memmap(tmp_path / "z.npy", "w+", "f4", (23, model.n_components))
    assert clone(model).set_params(device="cuda").fit(x).transform(store(x), out=out) is out
    assert_close(np.load(tmp_path / "z.npy"), clone(model).fit_transform(x))


@every_map
def test_repeated_sparse_entries_add_up(each_device, model, rng):
    x = scipy.sparse.csr_array((rng.normal(size=60), rng.integers(0, 40, 60), [0, 30, 60]), (2, 40))
    assert_close(each_device.run(clone(model).fit_transform, x), clone(model).fit_transform(x.toarray()))
    assert x.nnz == 60
