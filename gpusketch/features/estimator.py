"""The scikit-learn face that all feature maps share."""

from abc import ABC, abstractmethod
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from gpusketch.arguments import whole_number
from gpusketch.dispatch.arrays import kind_of
from gpusketch.dispatch.arrays.numpy import NUMPY
from gpusketch.dispatch.devices import gpu_for_host_data
from gpusketch.dispatch.ranges import traced
from gpusketch.dispatch.routes import deferred_as, is_dask, with_known_sizes
from gpusketch.features.feature_map import FeatureMap
from gpusketch.features.rows import TrainingRows, matrix_operands
from gpusketch_kernels.cpu.device import CPU
from gpusketch_kernels.dtypes import accumulator, is_float
from gpusketch_kernels.sparse import is_sparse

MAX_ERROR_SAMPLES = 10_000


def validated(estimator: BaseEstimator, x: Any, *, reset: bool) -> Any:
    """X as an array or sparse matrix, with its width and column names recorded or compared.

    Values are not looked at here: the maps refuse NaN and infinity at no extra cost.
    """
    is_array = isinstance(x, np.ndarray | np.memmap) and not isinstance(x, np.matrix | np.ma.MaskedArray)
    is_ready = (is_array or is_sparse(x)) and (x.dtype.kind in "biuf" or is_float(x.dtype)) and x.ndim == 2
    if is_dask(x):
        x = with_known_sizes(x)
    elif kind_of(x) is NUMPY and not (is_ready and x.shape[1] and (x.shape[0] or not reset)):
        x = NUMPY.view(x) if np.ma.isMaskedArray(x) else x
        return validate_data(estimator, x, reset=reset, accept_sparse=True, ensure_all_finite=False)
    if x.ndim != 2:
        raise ValueError(f"X must have shape (n_samples, n_features), got {tuple(x.shape)}")
    if reset or x.shape[1] != estimator.n_features_in_ or hasattr(estimator, "feature_names_in_"):
        validate_data(estimator, x, reset=reset, skip_check_array=True)
    return x


def seed_from(random_state: Any) -> int:
    if isinstance(random_state, Integral):
        return whole_number("random_state", random_state, least=0)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**63))
    return int(check_random_state(random_state).randint(2**63, dtype=np.int64))


def require_fitted(estimator: BaseEstimator) -> None:
    if not estimator.__sklearn_is_fitted__():
        raise NotFittedError(f"this {type(estimator).__name__} is not fitted yet: call fit first")


class FeatureEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):
    device: str | None = None
    map_: FeatureMap

    @abstractmethod
    def map_for(self, data: TrainingRows) -> FeatureMap: ...

    def result_type(self, input_type: np.dtype, float_type: np.dtype) -> np.dtype:
        """The type of the features, for input of `input_type` that a sketch would turn into `float_type`."""
        return accumulator(float_type)

    @traced
    def fit(self, X: Any, y: Any = None) -> Self:
        """Draw the map for X, of shape (n_samples, n_features): dense or sparse, on the CPU or a GPU."""
        return self.fit_weighted(X, None)

    def fit_weighted(self, X: Any, weights: np.ndarray | None) -> Self:
        """`fit`, as if each row were repeated by its weight."""
        self.__dict__.pop("map_", None)  # a failed fit must not leave the old map beside the new width
        X = validated(self, X, reset=True)
        gpu_for_host_data(self.device)
        self.map_ = self._fit_map(X, weights)
        return self

    @deferred_as("fit_map")
    def _fit_map(self, X: Any, weights: np.ndarray | None) -> FeatureMap:
        with (kind := kind_of(X)).activate():
            return self.map_for(TrainingRows(kind.device, matrix_operands(kind, X).inputs[0], weights))

    @traced
    def transform(self, X: Any, *, out: Any = None) -> Any:
        """The features, of shape (n_samples, n_components): dense, and of the same kind and device as X.

        They go into `out` if it is given, which may be a memory-mapped file.
        """
        require_fitted(self)
        return self.features_of(validated(self, X, reset=False), out)

    @deferred_as("transform")
    def features_of(self, X: Any, out: Any, first_row: int = 0) -> Any:
        """`transform` for gpusketch's own layers, of checked rows that error messages number from `first_row`."""
        kind, gpu = kind_of(X), gpu_for_host_data(self.device)
        with kind.activate():
            operands = matrix_operands(kind, X)
            (rows,) = operands.inputs
            result, target = operands.output(
                self.map_.m, out, None if out is not None else self.result_type(rows.dtype, operands.dtype)
            )
            if gpu is None or kind.device is not CPU:
                self.map_.write(kind.device, rows, target, first_row)
            else:
                for tile, features in self.map_.stream(gpu, rows.__getitem__, rows.shape[0], target.dtype, first_row):
                    CPU.copy(target[tile], features)
        return result

    @traced
    def kernel_error(self, X: Any, *, n_samples: int = 1000) -> float:
        """The relative error ``‖Z Zᵀ - K‖_F / ‖K‖_F`` of the kernel matrix, on `n_samples` rows from all over X.

        It falls as ``1 / √n_components``: four times the width halves it.
        """
        require_fitted(self)
        n_samples = whole_number("n_samples", n_samples, most=MAX_ERROR_SAMPLES)
        return self._error_on(validated(self, X, reset=False), n_samples)

    @deferred_as("kernel_error")
    def _error_on(self, X: Any, n_samples: int) -> float:
        with (kind := kind_of(X)).activate():
            return self.map_.kernel_error(TrainingRows(kind.device, matrix_operands(kind, X).inputs[0]), n_samples)

    @property
    def _n_features_out(self) -> int:
        return self.map_.m

    def __sklearn_is_fitted__(self) -> bool:
        return "map_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
