"""Count sketches, and their cyclic convolution."""

from collections.abc import Sequence
from typing import Any

from gpusketch.reference.series import horner, lifted


def count_sketch(x: Any, buckets: Any, signs: Any, m: int, xp: Any) -> Any:
    z = xp.zeros((x.shape[0], m))
    xp.add.at(z, (slice(None), xp.asarray(buckets)), x * xp.asarray(signs))
    return z


def tensor_sketch(tables: Any, inputs: Sequence[Any], terms: Any, xp: Any) -> Any:
    spectra = [
        xp.fft.rfft(count_sketch(lifted(tables, x, terms, xp), buckets, signs, tables.m, xp))
        for x, buckets, signs in zip(inputs, tables.buckets, tables.signs, strict=True)
    ]
    return xp.fft.irfft(horner(spectra, terms), tables.m)
