"""Fitted estimators as records of format version 1."""

from typing import Any

import numpy as np

from gpusketch.arguments import finite_number, one_of
from gpusketch.features.estimator import FeatureEstimator, require_fitted
from gpusketch.features.normal_equations import NormalEquations
from gpusketch.features.polynomial import PolynomialCountSketch, PolynomialSketch
from gpusketch.features.rbf import RBFSketch
from gpusketch.features.ridge import SketchedRidge, SketchedRidgeClassifier
from gpusketch.io.map_records import Record, checked_floats, map_from, map_record, require

ESTIMATORS = {
    each.__name__: each
    for each in (PolynomialSketch, PolynomialCountSketch, RBFSketch, SketchedRidge, SketchedRidgeClassifier)
}
BIT_GENERATORS = "MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"


def _settings_record(estimator: Any) -> Record:
    name = one_of("the type of the estimator", type(estimator).__name__, ESTIMATORS)
    parameters = estimator.get_params(deep=False)
    if "features" in parameters:
        parameters["features"] = _settings_record(parameters["features"])
    if isinstance(state := parameters.get("random_state"), np.random.RandomState):
        parameters["random_state"] = state.get_state(legacy=False)
    elif isinstance(state, np.random.Generator):
        parameters["random_state"] = state.bit_generator.state
    return {"type": name, "parameters": parameters}


def _unfitted_from(record: Record) -> Any:
    parameters = dict(record["parameters"])
    if "features" in parameters:
        parameters["features"] = _unfitted_from(parameters["features"])
    if isinstance(state := parameters.get("random_state"), dict):
        bits = getattr(np.random, one_of("bit_generator", state["bit_generator"], BIT_GENERATORS))()
        # NumPy would read its buffer at any position that a state names.
        require(0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4, "bad random state")
        if "has_gauss" in state:
            parameters["random_state"] = np.random.RandomState(bits)
            parameters["random_state"].set_state(state)
        else:
            bits.state, parameters["random_state"] = state, np.random.Generator(bits)
    return ESTIMATORS[one_of("the type", record["type"], ESTIMATORS)](**parameters)


def estimator_record(estimator: Any) -> Record:
    record = _settings_record(estimator)
    require_fitted(estimator)
    if hasattr(estimator, "feature_names_in_"):
        record["feature_names"] = estimator.feature_names_in_.tolist()
    if isinstance(estimator, FeatureEstimator):
        container = getattr(estimator, "_sklearn_output_config", {}).get("transform")
        return record | {"map": map_record(estimator.map_), "output": container}
    equations, (alpha, fit_intercept) = estimator.equations_, estimator.settings_
    record |= {"features": estimator_record(estimator.features_), "alpha": alpha, "fit_intercept": fit_intercept}
    record |= {
        "gram": np.concatenate([column[: i + 1] for i, column in enumerate(equations.sums().T)]),
        "shift": equations.shift,
    }
    record["coefficients"], record["intercepts"] = equations.solve(alpha, fit_intercept)
    if isinstance(estimator, SketchedRidge):
        return record | {"target_shape": estimator.target_shape_}
    return record | {
        "classes": estimator.classes_.tolist() if estimator.classes_.dtype == object else estimator.classes_
    }


def estimator_from(record: Record) -> Any:
    estimator = _unfitted_from(record)
    if isinstance(estimator, FeatureEstimator):
        estimator.map_ = map_from(record["map"])
        estimator.set_output(transform=record.get("output"))
        estimator.n_features_in_ = estimator.map_.d
    else:
        _restore_ridge(estimator, record)
    if "feature_names" in record:
        estimator.feature_names_in_ = np.array(record["feature_names"], object)
        require(estimator.feature_names_in_.shape == (estimator.n_features_in_,), "the names do not fit the columns")
    return estimator


def _restore_ridge(ridge: Any, record: Record) -> None:
    ridge.features_ = estimator_from(record["features"])
    ridge.n_features_in_, m = ridge.features_.map_.d, ridge.features_.map_.m
    ridge.settings_ = finite_number("alpha", record["alpha"]), bool(record["fit_intercept"])
    if isinstance(ridge, SketchedRidge):
        ridge.target_shape_ = tuple(record["target_shape"])
        (targets,) = ridge.target_shape_ or (1,)
    else:
        ridge.classes_ = np.array(record["classes"], object if isinstance(record["classes"], list) else None)
        targets = 1 if len(ridge.classes_) == 2 else len(ridge.classes_)
    ridge.equations_ = equations = NormalEquations(m, targets)
    width = equations.width
    triangle = checked_floats(record, "gram", width * (width + 1) // 2)
    equations.gram, equations.shift = np.zeros((width, width), order="F"), checked_floats(record, "shift", width - 1)
    for i, column in enumerate(np.split(triangle, np.cumsum(np.arange(1, width)))):
        equations.gram[: i + 1, i] = column
    solution = checked_floats(record, "coefficients", targets, m), checked_floats(record, "intercepts", targets)
    equations.solutions = {ridge.settings_: solution}
