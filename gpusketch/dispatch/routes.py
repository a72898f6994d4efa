"""Calls that another library must see whole: torch to record them, Dask to put them off."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _any_is(array_type: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    for value in (*args, *kwargs.values()):  # noqa: SIM110 (a generator would cost a microsecond a call)
        if isinstance(value, array_type):
            return True
    return False


def routed(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Hands such calls to the function of the same name in that library's face. torch.compile traces through it."""
    name = "sketch" if function.__name__ == "__call__" else function.__name__

    @wraps(function)
    def entry(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if "torch" in sys.modules and _any_is(sys.modules["torch"].Tensor, args, kwargs):
            from gpusketch.torch import functional

            if functional.is_recorded(name, args, kwargs):
                return getattr(functional, name)(*args, **kwargs)
        return function(*args, **kwargs)

    return entry


def unrouted(function: Any) -> Any:
    """For a face, once it holds plain arrays."""
    return function.__wrapped__
