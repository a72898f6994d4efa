"""Calls that another library must see whole: torch to record them, Dask to put them off.

The two faces are plug-ins, loaded when such an array is first seen.
"""

import math
import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _holds(module: str, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    array_type = getattr(sys.modules[module], name, ())  # missing while another thread imports it
    for value in (*args, *kwargs.values()):  # noqa: SIM110 (a generator would cost a microsecond a call)
        if isinstance(value, array_type):
            return True
    return False


def is_dask(array: Any) -> bool:
    return "dask.array" in sys.modules and _holds("dask.array", "Array", (array,), {})


def with_known_sizes(x: Any) -> Any:
    """A Dask array, with any sizes that a filter has left unknown computed."""
    return x.copy().compute_chunk_sizes() if any(map(math.isnan, x.shape)) else x


def _routing(function: Callable[Arguments, Result], name: str, to_torch: bool) -> Callable[Arguments, Result]:
    @wraps(function)
    def entry(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if to_torch and "torch" in sys.modules and _holds("torch", "Tensor", args, kwargs):
            import gpusketch.torch.functional as functional

            if functional.is_recorded(name, args, kwargs):
                return getattr(functional, name)(*args, **kwargs)
        if "dask.array" in sys.modules and _holds("dask.array", "Array", args, kwargs):
            return getattr(import_module("gpusketch.dask"), name)(*args, **kwargs)
        return function(*args, **kwargs)

    return entry


def routed(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Hands such calls to the function of the same name in either face. torch.compile traces through it."""
    return _routing(function, "sketch" if function.__name__ == "__call__" else function.__name__, to_torch=True)


def deferred_as(name: str) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """The same for Dask alone."""
    return lambda function: _routing(function, name, to_torch=False)


def unrouted(function: Any) -> Any:
    """For a face, once it holds plain arrays."""
    return function.__wrapped__
