"""The Walsh-Hadamard transform, and the product of its samples."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpusketch.dispatch.check import Magnitudes, product_magnitudes, row_norms
from gpusketch.dispatch.primitive import Primitive
from gpusketch.reference import hadamard as reference
from gpusketch_kernels.plan import Array, Layout, Limits, Plan
from gpusketch_kernels.tables import HadamardTables, TransformTables


class Transform(Primitive):
    name = "fwht"

    def cpu_plan(self, tables: TransformTables, layout: Layout) -> Plan:
        from gpusketch_kernels.cpu.fwht import CpuFwht

        return CpuFwht(layout.source)

    def gpu_plan(self, tables: TransformTables, layout: Layout, limits: Limits, preference: str) -> Plan:
        from gpusketch_kernels.cuda.fwht import CudaFwht

        return CudaFwht.choose(tables, layout, limits)

    def reference(self, tables: TransformTables, inputs: Sequence[Array], terms: None, xp: Any) -> Array:
        return reference.hadamard(inputs[0], xp) / tables.length**0.5

    def magnitudes(self, tables: TransformTables, inputs: Sequence[np.ndarray], terms: Any) -> Magnitudes:
        return Magnitudes(row_norms(inputs[0])[None], tables.length**-0.5)


class HadamardProduct(Primitive):
    name = "hadamard_product"

    def cpu_plan(self, tables: HadamardTables, layout: Layout) -> Plan:
        from gpusketch_kernels.cpu.hadamard_product import CpuHadamardProduct

        return CpuHadamardProduct(layout.source)

    def gpu_plan(self, tables: HadamardTables, layout: Layout, limits: Limits, preference: str) -> Plan:
        from gpusketch_kernels.cuda.hadamard_product import CudaHadamardProduct
        from gpusketch_kernels.triton.hadamard_product import TritonHadamardProduct
        from gpusketch_kernels.triton.kernel import require_triton

        # "auto" means CUDA: only its shared-memory traffic is under our control, and that is the limit.
        if preference == "triton" and (plan := TritonHadamardProduct.choose(tables, layout, limits)):
            require_triton()
            return plan
        return CudaHadamardProduct.choose(tables, layout, limits)

    def reference(self, tables: HadamardTables, inputs: Sequence[Array], terms: Array | None, xp: Any) -> Array:
        return reference.hadamard_product(tables, inputs, terms, xp)

    def magnitudes(self, tables: HadamardTables, inputs: Sequence[np.ndarray], terms: np.ndarray | None) -> Magnitudes:
        return product_magnitudes(tables, inputs, tables.scale * tables.planes ** (len(inputs) / 2))


transform = Transform()
hadamard_product = HadamardProduct()
