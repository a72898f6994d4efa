"""Rough times of the routes to a tensor sketch, in nanoseconds of one CPU core. Only their ratios matter."""

from functools import cache
from math import log2

SCATTERED_TERM = 0.6
"""One term of a direct expansion, or one entry of a count sketch."""
MULTIPLY_ADD = 0.02
"""Within a matrix product."""
STREAMED_VALUE = 0.3
"""Writing a value, or reading it back to add it to a sum."""


@cache
def fft_cost(m: int) -> float:
    remainder = m
    for prime in (2, 3, 5, 7, 11):
        while remainder % prime == 0:
            remainder //= prime
    # A large prime factor costs a pass in proportion to it, or three transforms of twice the length.
    return 40 + 0.085 * m * log2(m + 1) * min(8, 1 + remainder / 25)


def convolution_cost(m: int, factors: int) -> float:
    return (factors + 1) * (fft_cost(m) + m * STREAMED_VALUE / 2)


def hadamard_cost(length: int, planes: int) -> float:
    return 0.025 * planes * length * log2(length + 1)


def most_expanded_terms(m: int, factors: int) -> float:
    """A row with more products of non-zeros than this is convolved faster by FFT."""
    return convolution_cost(m, factors) / SCATTERED_TERM
