"""NVTX ranges, which name our operations in a profiler's timeline."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import nvtx

DOMAIN = "gpusketch"

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def traced(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Makes each call a range, named ``fwht`` for a function and ``SRHT.adjoint`` for a method."""
    is_method = "." in function.__qualname__
    suffix = "" if function.__name__ == "__call__" else f".{function.__name__}"

    @wraps(function)
    def in_range(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        nvtx.push_range(type(args[0]).__name__ + suffix if is_method else function.__name__, domain=DOMAIN)
        try:
            return function(*args, **kwargs)
        finally:
            nvtx.pop_range(domain=DOMAIN)

    return in_range
