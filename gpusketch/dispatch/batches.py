"""From arrays with any number of batch dimensions, in any strides, to the matrices that primitives take."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from math import prod
from typing import Any

from gpusketch_kernels.plan import Array, Device, row_tiles


def each_once(function: Callable[[Array], Array], arrays: Sequence[Array]) -> list[Array]:
    """`function` of each array. An array that occurs twice gives one result, which occurs twice."""
    results: dict[int, Array] = {}
    for array in arrays:
        if id(array) not in results:
            results[id(array)] = function(array)
    return [results[id(array)] for array in arrays]


def take(arrays: Sequence[Array], index: Any) -> list[Array]:
    return each_once(lambda array: array[index], arrays)


def take_if_given(array: Array | None, index: Any) -> Array | None:
    return None if array is None else array[index]


def without(position: int, items: Sequence[Any]) -> tuple[Any, ...]:
    return *items[:position], *items[position + 1 :]


def as_matrix(array: Array) -> Array:
    """A view if the strides allow it, else a copy."""
    return array if array.ndim == 2 else array.reshape(-1, array.shape[-1])


def _flattens(array: Array) -> bool:
    if array.ndim <= 2:
        return True
    steps = [(size, step) for size, step in zip(array.shape[:-1], array.strides, strict=False) if size > 1]
    return all(outer == size * inner for (_, outer), (size, inner) in pairwise(steps))


def matrices(device: Device, inputs: Sequence[Array], out: Array) -> Iterator[tuple[Sequence[Array], Array]]:
    """Pairs of two-dimensional inputs and output that cover the batch. Copies, if any, are bounded."""
    if out.size == 0:
        return
    if out.ndim == 2:
        yield inputs, out
    elif all(map(_flattens, [*inputs, out])):
        yield each_once(as_matrix, inputs), as_matrix(out)
    else:
        slab_bytes = sum(prod(array.shape[1:]) * array.itemsize for array in [*inputs, out])
        for tile in row_tiles(out.shape[0], slab_bytes, device.workspace_bytes):
            if tile.stop - tile.start == 1:
                yield from matrices(device, take(inputs, tile.start), out[tile.start])
            else:
                staged = device.empty(out[tile].shape, out.dtype)
                yield each_once(as_matrix, take(inputs, tile)), as_matrix(staged)
                device.copy(out[tile], staged)
