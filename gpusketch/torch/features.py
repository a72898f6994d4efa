"""Fitted feature maps on tensors: the fused kernels, or for gradients the same formulas in differentiable steps."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from gpusketch.dispatch.batches import over_batch
from gpusketch.dispatch.operands import Operands, shared_kind
from gpusketch.dispatch.staging import on_device
from gpusketch.features.feature_map import FeatureMap
from gpusketch.features.fourier_map import FourierMap
from gpusketch.features.polynomial_maps import ExactMap
from gpusketch.features.series_map import SeriesMap
from gpusketch.torch.buffers import unpacked
from gpusketch.torch.functional import fwht
from gpusketch.torch.operators import Form, contract


@torch.library.custom_op("gpusketch::features", mutates_args=())
def fused_features(x: Tensor, tables: Tensor, m: int) -> Tensor:
    """As in a sketch, and unlike in an estimator, NaN is not refused: looking for it would wait for the GPU."""
    feature_map: Any = unpacked(tables)
    with (kind := shared_kind([x])).activate():
        operands = Operands(kind, [x])
        result, target = operands.output(m)
        over_batch(
            lambda device, x, out: list(feature_map.start_writing(device, x[0], out, 0)),
            kind.device,
            operands.inputs,
            target,
        )
    return result


fused_features.register_fake(lambda x, tables, m: x.new_empty((*x.shape[:-1], m)))


def _arrays_of(own: Any) -> dict[str, Any]:
    if isinstance(own, FourierMap):
        return {
            "gamma": own.gamma,
            "centre": own.tables.centre,
            "signs": own.tables.signs,
            "lengths": own.tables.lengths,
        }
    arrays = {"lift": (own.polynomial.gain, own.polynomial.constant)}
    if isinstance(own, ExactMap):
        return arrays | {"columns": own.tables.columns, "weights": own.tables.weights}
    if isinstance(own, SeriesMap):
        return arrays | {"direction": own.direction, "normal": own.normal, "omitted": own.omitted}
    return arrays


@torch.library.custom_op("gpusketch::stored", mutates_args=())
def _stored(tables: Tensor, name: str, shape: list[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """One of the map's arrays. It is read when the graph runs, so that the graph follows the buffer."""
    own: Any = unpacked(tables)
    result = torch.empty(shape, dtype=dtype, device=device)
    with (kind := shared_kind([result])).activate():
        target = kind.view(result)
        target[...] = on_device(
            kind.device, own.moment_tables, (name, dtype), lambda: np.asarray(_arrays_of(own)[name], target.dtype)
        )
    return result


_stored.register_fake(lambda tables, name, shape, dtype, device: torch.empty(shape, dtype=dtype, device=device))


@dataclass
class Steps:
    """What a graph may rely on: the kind of map, and its sizes."""

    method: str
    d: int
    m: int
    shapes: dict[str, list[int]]
    degree: int = 0
    lifts: bool = False
    sketched: int = 0
    linear: bool = False

    @classmethod
    def of(cls, own: FeatureMap) -> "Steps":
        any_map: Any = own
        steps = cls(own.method, own.d, own.m, {name: list(np.shape(array)) for name, array in _arrays_of(own).items()})
        steps.linear = getattr(own, "linear", False)
        if isinstance(own, FourierMap):
            steps.sketched = own.tables.m
        else:
            steps.degree, steps.lifts = any_map.polynomial.degree, any_map.polynomial.coef0 != 0
            steps.sketched = 0 if isinstance(own, ExactMap) else any_map.sketch.m
        return steps

    def __call__(self, x: Tensor, tables: Tensor) -> Tensor:
        arrays = {
            name: _stored(tables, name, shape, torch.int64 if name == "columns" else x.dtype, x.device)
            for name, shape in self.shapes.items()
        }
        if self.method == "fourier":
            return self._fourier(x, **arrays)
        gain, constant = arrays.pop("lift").unbind()
        x = torch.cat([gain * x, constant.expand(*x.shape[:-1], int(self.lifts))], dim=-1)
        if self.method == "exact":
            z = reduce(torch.mul, [x[..., columns] for columns in arrays["columns"].unbind()], arrays["weights"])
            return pad(z, (0, self.m - z.shape[-1]))
        return self._series(x, tables, **arrays) if self.method == "series" else self._power(x, tables, self.degree)

    def _power(self, x: Tensor, tables: Tensor, k: int) -> Tensor:
        return contract(Form("rows", tables), [x] * k, k, [*x.shape[:-1], self.sketched], None)

    def _series(self, x: Tensor, tables: Tensor, direction: Tensor, normal: Tensor, omitted: Tensor) -> Tensor:
        p, along, across = self.degree, (x @ direction)[..., None], (x @ normal)[..., None]
        rest, binomial, weights = x - along * direction, 1.0, []
        for k in range(p + 1):
            weights.append(binomial**0.5 * along ** (p - k))
            binomial *= (p - k) / (k + 1)
        planar = torch.cat([x[..., :0], *(weights[k] * across**k for k in range(p + 1 - len(omitted), p + 1))], dim=-1)
        z = sum([weights[k] * self._power(rest, tables, k) for k in range(1 + self.linear, p + 1)], -planar @ omitted)
        spare = self.m - self.sketched - len(omitted)
        exact = (
            weights[0] * direction + weights[1] * rest
            if self.linear
            else weights[0].expand(*x.shape[:-1], spare) / spare**0.5
        )
        return torch.cat([z, exact, planar], dim=-1)

    def _fourier(self, x: Tensor, gamma: Tensor, centre: Tensor, signs: Tensor, lengths: Tensor) -> Tensor:
        x = x - centre
        envelope, rotated = (
            torch.exp(-gamma * x.square().sum(-1, keepdim=True)),
            pad(x, (0, signs.shape[2] - self.d))[..., None, :],
        )
        for diagonals in signs.unbind(1):
            rotated = fwht(rotated * diagonals)
        phases = rotated.flatten(-2)[..., : len(lengths)] * lengths
        cosines, sines = (
            phases.cos() - envelope * int(self.sketched < self.m),
            phases.sin() - envelope * phases * int(self.linear),
        )
        waves = torch.stack([cosines, sines], dim=-1).flatten(-2) / len(lengths) ** 0.5
        last = waves[..., self.sketched - 1 :].sum(-1, keepdim=True)
        linear = (2 * gamma) ** 0.5 * envelope * x[..., : self.d * int(self.linear)]
        return torch.cat([waves[..., : self.sketched - 1], last, linear, envelope], dim=-1)[..., : self.m]
