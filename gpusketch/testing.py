"""For your own test suite: does this machine's kernel agree with the reference on your data?"""

from collections.abc import Callable
from typing import Any

from gpusketch.dispatch.check import KernelMismatchError
from gpusketch.dispatch.config import checking_every_row
from gpusketch.dispatch.ranges import traced


@traced
def assert_matches_reference(operation: Callable[..., Any], *inputs: Any, **options: Any) -> None:
    """Run ``operation(*inputs, **options)``, and compare every row of every kernel's result with the reference.

    `operation` is a sketch, one of its methods, `fwht`, or a fitted estimator's `transform`. The tolerance is
    the rounding error of the input's type, so a wrong sign, scale or row fails.

    >>> import numpy as np, gpusketch as gs
    >>> x = np.random.default_rng(0).normal(size=(20, 100)).astype("float32")
    >>> gs.testing.assert_matches_reference(gs.TensorSRHT((100, 100), 512), x, x)
    """
    try:
        with checking_every_row():
            operation(*inputs, **options)
    except KernelMismatchError as error:
        raise AssertionError(str(error)) from error
