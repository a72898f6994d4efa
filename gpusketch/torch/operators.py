"""The registered operator behind every differentiable call. It is its own backward.

A sketch is a form ``⟨S(x_1, …, x_p), z⟩`` with p + 1 slots, linear in each. `contract` fills all slots but one. Its
derivative for a filled slot puts the incoming gradient in the open one, and opens that slot instead. So nothing is
stored but the inputs, and derivatives of any order come from the same kernels.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C._functorch import is_functorch_wrapped_tensor
from torch.autograd import forward_ad

from gpusketch.dispatch.batches import without
from gpusketch.dispatch.operands import float_type, requested_type
from gpusketch.dispatch.routes import unrouted
from gpusketch.features.series_map import SeriesMap
from gpusketch.sketches.base import LIVING, Sketch
from gpusketch.sketches.fwht import fwht
from gpusketch.sketches.gradients import pull_back
from gpusketch.torch.buffers import unpacked
from gpusketch_kernels.dtypes import dtype_named

WHOLE = -1
_PLAIN = Tensor, torch.nn.Parameter


class Form(NamedTuple):
    """Which form it is."""

    name: str
    """"rows", "summed", "tensor" or "fwht"."""
    tables: Tensor | None = None
    """A layer's buffer. Without one, `handle` names a living sketch."""
    handle: int = 0
    offset: int = WHOLE
    width: int = 0
    """These two give a CountSketch's block."""


def _sketch_of(form: Form, factors: int) -> Any:
    source = LIVING.get(form.handle) if form.tables is None else unpacked(form.tables)
    if source is None:
        raise RuntimeError("a compiled graph uses a sketch that has been deleted: keep it, or wrap it in a SketchLayer")
    if isinstance(source, SeriesMap):
        return source.leading_sketches[factors - 1]
    sketch: Any = source if isinstance(source, Sketch) else getattr(source, "sketch")  # noqa: B009
    return sketch if form.offset == WHOLE else sketch.for_block(form.offset, form.width)


@cache
def _type_for(asked: str | None, *given: torch.dtype) -> Any:
    return requested_type(asked) if asked else float_type(*map(dtype_named, given))


def _result_type(operands: Sequence[Tensor], dtype: str | None) -> Any:
    return _type_for(dtype, *[x.dtype for x in operands])


def _evaluate(
    operands: list[Tensor],
    slot: int,
    shape: list[int],
    dtype: str | None,
    name: str,
    tables: Tensor | None,
    handle: int,
    offset: int,
    width: int,
) -> Tensor:
    result_type = _result_type(operands, dtype)
    if name == "fwht":
        return unrouted(fwht)(*operands, dtype=result_type)
    sketch = _sketch_of(Form(name, tables, handle, offset, width), len(operands))
    if sketch is None:  # an empty block
        return operands[0].new_zeros(shape, dtype=getattr(torch, result_type.name))
    if slot < len(operands):
        return pull_back(sketch, name, slot, operands, tuple(shape), result_type)
    forward = {"rows": Sketch.__call__, "summed": Sketch.summed, "tensor": Sketch.apply_tensor}[name]
    return unrouted(forward)(sketch, *operands, dtype=result_type)


_contract = torch.library.custom_op("gpusketch::contract", _evaluate, mutates_args=())


@_contract.register_fake
def _(operands: list[Tensor], slot: int, shape: list[int], dtype: str | None, *form: Any) -> Tensor:
    return operands[0].new_empty(shape, dtype=getattr(torch, _result_type(operands, dtype).name))


@_contract.register_vmap
def _(
    info: Any, in_dims: Any, operands: list[Tensor], slot: int, shape: list[int], dtype: str | None, *form: Any
) -> tuple[Tensor, int]:
    if in_dims[5] is not None:
        raise ValueError("vmap cannot run over a layer's tables: give all models the same ones")
    stacked = [
        x.expand(info.batch_size, *x.shape) if dim is None else x.movedim(dim, 0)
        for x, dim in zip(operands, in_dims[0], strict=True)
    ]
    return _contract(stacked, slot, [info.batch_size, *shape], dtype, *form), 0


def _remember(ctx: Any, form: Form, slot: int, operands: Sequence[Tensor]) -> None:
    ctx.form, ctx.slot, ctx.likes = form, slot, [(list(x.shape), str(x.dtype)) for x in operands]
    # The graph may outlive the caller's last reference to the sketch.
    ctx.sketch = LIVING.get(form.handle) if isinstance(form.handle, int) else None
    ctx.save_for_backward(*(operands if len(operands) > 1 else ()))


def _gradients(ctx: Any, gradient: Tensor, needed: Sequence[bool]) -> list[Tensor | None]:
    saved = ctx.saved_tensors or (None,)
    filled = [*saved[: ctx.slot], gradient, *saved[ctx.slot :]]
    slots = without(ctx.slot, range(len(filled)))
    return [
        contract(ctx.form, without(slot, filled), slot, *like) if is_needed else None
        for slot, like, is_needed in zip(slots, ctx.likes, needed, strict=True)
    ]


_contract.register_autograd(
    lambda ctx, gradient: (_gradients(ctx, gradient, ctx.needs_input_grad[0]), *[None] * 8),
    setup_context=lambda ctx, inputs, output: _remember(ctx, Form(*inputs[4:]), inputs[1], inputs[0]),
)


class _Contraction(torch.autograd.Function):
    """The same rules for eager calls. `torch.func` and forward mode cannot use those of a registered operator."""

    generate_vmap_rule = True

    @staticmethod
    def forward(settings: Any, *operands: Tensor) -> Tensor:
        form, *rest = settings()
        return _contract(list(operands), *rest, *form)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.settings, *operands = inputs
        form, slot, *_ = ctx.settings()
        _remember(ctx, form, slot, operands)
        ctx.save_for_forward(*operands)
        ctx.result_type = str(output.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return None, *_gradients(ctx, gradient, ctx.needs_input_grad[1:])

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Any:
        (form, slot, shape, _dtype), primals = ctx.settings(), ctx.saved_tensors
        moved = ([*primals[:i], own, *primals[i + 1 :]] for i, own in enumerate(tangents) if own is not None)
        return sum(contract(form, operands, slot, shape, ctx.result_type) for operands in moved)


class _DirectContraction(torch.autograd.Function):
    """The same again where nothing but autograd is watching, at a third of the cost of a call."""

    @staticmethod
    def forward(ctx: Any, settings: Any, *operands: Tensor) -> Tensor:
        form, *rest = settings()
        _Contraction.setup_context(ctx, (settings, *operands), result := _evaluate(list(operands), *rest, *form))
        return result

    backward, jvp = staticmethod(_Contraction.backward), staticmethod(_Contraction.jvp)


def is_intercepted(tensors: Sequence[Tensor]) -> bool:
    """Whether a compiler, a tracer, `torch.func` or a special kind of tensor must see the registered operator."""
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() or torch.jit.is_tracing():
        return True
    if torch._C._are_functorch_transforms_active():
        return True
    for x in tensors:
        if type(x) not in _PLAIN or x.is_meta or x._is_zerotensor() or is_functorch_wrapped_tensor(x):
            return True
    return False


def is_differentiated(x: Tensor) -> bool:
    """By autograd in either mode, or by one of `torch.func`'s transforms, among which is vmap."""
    if x.requires_grad and torch.is_grad_enabled():
        return True
    if torch.compiler.is_compiling():
        return False
    return is_functorch_wrapped_tensor(x) or (has_tangents() and forward_ad.unpack_dual(x).tangent is not None)


def has_tangents() -> bool:
    return forward_ad._current_level >= 0


def contract(form: Form, operands: Sequence[Tensor], slot: int, shape: Sequence[int], dtype: str | None) -> Tensor:
    """Slot `slot`, of this shape, from all the others in order. The last slot is the sketch's output."""
    if torch.compiler.is_compiling():
        return _contract(list(operands), slot, list(shape), dtype, *form)
    if is_intercepted(operands):
        function: Any = _Contraction
    elif any(map(is_differentiated, operands)):
        function = _DirectContraction
    else:
        return _evaluate(list(operands), slot, list(shape), dtype, *form)
    # As a function, the settings are opaque to `torch.func`, which would take their tuples apart.
    return function.apply(lambda: (form, slot, list(shape), dtype), *operands)
