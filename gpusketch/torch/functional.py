"""Each call of a sketch, on tensors that torch is recording. All of it can be traced by torch.compile.

Where these functions take a sketch, a layer will do: it has the same few attributes.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from gpusketch import shapes
from gpusketch.torch.operators import WHOLE, Form, contract, has_tangents, is_differentiated, is_intercepted

# Gram matrices are formed for this many entries at a time.
GRAM_ENTRIES = 1 << 24
# A smaller product takes less time than a call of `_SelfGram` does.
SELF_GRAM_TERMS = 1 << 22


def is_recorded(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Otherwise the call goes straight to the kernels, which is several times cheaper."""
    tensors = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
    return (
        is_intercepted(tensors)
        or any(map(is_differentiated, tensors))
        or (name == "summed" and is_autocast(tensors[0]))
    )


def is_autocast(x: Tensor) -> bool:
    return not x.is_meta and torch.is_autocast_enabled(x.device.type)


def without_autocast(x: Tensor) -> Any:
    return torch.autocast(x.device.type, enabled=False) if is_autocast(x) else nullcontext()


def widened(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float32 else x.to(torch.promote_types(result_type([x]), torch.float32))


def result_type(tensors: Sequence[Tensor]) -> torch.dtype:
    """The library's rule, in terms that torch.compile can follow."""
    if any(x.is_complex() for x in tensors):
        raise TypeError("input must hold real numbers, got a complex tensor")
    floats = [
        x.dtype if x.is_floating_point() else torch.float32 if x.element_size() <= 2 else torch.float64 for x in tensors
    ]
    return reduce(torch.promote_types, floats)


def _form(name: str, source: Any, offset: int = WHOLE, width: int = 0) -> Form:
    return (
        Form(name, source.tables, 0)
        if isinstance(source, torch.nn.Module)
        else Form(name, None, source.handle, offset, width)
    )


def _type_name(dtype: Any, out: Tensor | None = None) -> str | None:
    dtype = out.dtype if dtype is None and out is not None else dtype
    return None if dtype is None else dtype.__name__ if isinstance(dtype, type) else str(dtype)


def _into(out: Tensor | None, result: Tensor) -> Tensor:
    if out is None:
        return result
    shapes.require_output(tuple(out.shape), tuple(result.shape))
    return out.copy_(result)


def _shape_of(x: Any) -> shapes.Shape:
    if not isinstance(x, Tensor):
        raise TypeError(f"all inputs must be of one kind on one device, got a torch tensor and {type(x).__name__}")
    return tuple(x.shape)


def shapes_of(arrays: Sequence[Any], axis: int = -1) -> tuple[int, shapes.Shape, shapes.Shape]:
    return shapes.split_at_axis([_shape_of(x) for x in arrays], axis)


def _batch_of(arrays: Sequence[Any], widths: shapes.Shape, axis: int = -1) -> shapes.Shape:
    """The operator would check this too, but shapes are worked out before it runs."""
    shapes.require_count(len(arrays), widths)
    position, batch, given = shapes_of(arrays, axis)
    shapes.require_widths(given, widths, position)
    return batch


def each_view(tensors: Sequence[Tensor], view: Callable[[Tensor], Any]) -> list[Any]:
    """A tensor that is passed twice stays one, which is how kernels know to read it once."""
    first = view(tensors[0])
    return [first if x is tensors[0] else view(x) for x in tensors]


def moved(x: Tensor, source: int, target: int) -> Tensor:
    """Even a view that changes nothing is a step for autograd."""
    return x if (source - target) % x.dim() == 0 else x.movedim(source, target)


def axis_last(tensors: Sequence[Tensor], axis: int) -> list[Tensor]:
    return each_view(tensors, lambda x: moved(x, axis, -1))


def sketch(
    source: Any, *factors: Tensor, axis: int = -1, out: Any = None, dtype: Any = None, offset: int | None = None
) -> Tensor:
    if offset is not None and offset < 0:
        raise ValueError(f"offset must be at least 0, got {offset}")
    batch = _batch_of(factors, source.dims if offset is None else (factors[0].shape[axis], *source.dims[1:]), axis)
    rows = axis_last(factors, axis)
    form = _form("rows", source) if offset is None else _form("rows", source, offset, rows[0].shape[-1])
    result = contract(form, rows, len(rows), [*batch, source.m], _type_name(dtype, out))
    return _into(out, moved(result, -1, axis))


def adjoint(source: Any, z: Tensor, *, axis: int = -1, out: Any = None, dtype: Any = None) -> Tensor:
    shapes.require_one_factor(source.dims)
    shape = [*_batch_of([z], (source.m,), axis), *source.dims]
    result = contract(_form("rows", source), axis_last([z], axis), 0, shape, _type_name(dtype, out))
    return _into(out, moved(result, -1, axis))


def apply_tensor(source: Any, tensor: Tensor, *, out: Any = None, dtype: Any = None) -> Tensor:
    order = len(source.dims)
    shapes.require_tensor(tuple(tensor.shape), source.dims)
    form = _form("tensor" if order > 1 else "rows", source)
    return _into(out, contract(form, [tensor], 1, [*tensor.shape[:-order], source.m], _type_name(dtype, out)))


def fwht(x: Tensor, axis: int = -1, *, out: Any = None, dtype: Any = None) -> Tensor:
    shapes_of([x], axis)
    rows = moved(x, axis, -1)
    return _into(out, moved(contract(Form("fwht"), [rows], 1, rows.shape, _type_name(dtype, out)), -1, axis))


def face_split(a: Tensor, b: Tensor, *, out: Any = None, dtype: Any = None) -> Tensor:
    shapes_of([a, b])
    product = (a[..., :, None] * b[..., None, :]).flatten(-2)
    return _into(
        out, product if dtype is None else product.to(getattr(torch, str(_type_name(dtype)).removeprefix("torch.")))
    )


def summed(source: Any, *factors: Tensor, weights: Any = None, out: Any = None, dtype: Any = None) -> Tensor:
    """Under autocast the result is at least float32, as that of `torch.sum` is."""
    shapes.require_summable(_batch_of(factors, source.dims), None if weights is None else _shape_of(weights))
    first, *others = factors
    given = torch.promote_types(result_type(factors), torch.float32) if is_autocast(first) else result_type(factors)
    name = _type_name(dtype, out) or str(given)
    if weights is not None:
        first = widened(first) * widened(weights)[..., None]
    if not others:
        return sketch(source, widened(first).sum(-2), out=out, dtype=name)
    if first.shape[-2] < source.gram_rows or not first.numel():
        return _into(
            out, contract(_form("summed", source), [first, *others], len(factors), [*first.shape[:-2], source.m], name)
        )
    # torch's own products run on its own threads and streams, and its autograd stores only their inputs.
    step, batch = max(1, GRAM_ENTRIES // (source.dims[0] * source.dims[1])), first.shape[:-2]
    with without_autocast(first):
        if batch.numel() <= step:
            return apply_tensor(source, _gram(first, others[0]), out=out, dtype=name)
        runs = each_view([first, *others], lambda x: x.reshape(-1, *x.shape[-2:]).split(step))
        parts = [apply_tensor(source, _gram(x, y), dtype=name) for x, y in zip(*runs, strict=True)]
    return _into(out, torch.cat(parts).reshape(*batch, source.m))


class _SelfGram(torch.autograd.Function):
    """``xᵀx``, whose backward pass is one product where autograd would do two."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor) -> Tensor:
        return x.mT @ x

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return ((gradient + gradient.mT) @ ctx.saved_tensors[0].mT).mT


def _gram(x: Tensor, y: Tensor) -> Tensor:
    if x is y and x.numel() * x.shape[-1] >= SELF_GRAM_TERMS and (torch.compiler.is_compiling() or not has_tangents()):
        return _SelfGram.apply(widened(x))
    x, y = each_view([x, y], widened)
    return x.mT @ y if x.dtype == y.dtype else x.double().mT @ y.double()
