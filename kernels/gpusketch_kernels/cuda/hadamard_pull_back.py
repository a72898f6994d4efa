"""Launch plan for hadamard_pull_back.cu."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpusketch_kernels.cuda.butterflies import Team
from gpusketch_kernels.cuda.hadamard_product import MAX_FACTORS_PER_LAUNCH, rows_per_block
from gpusketch_kernels.cuda.kernel import CudaKernel, CudaPlan
from gpusketch_kernels.gpu import Gpu, Matrices, Pointer
from gpusketch_kernels.plan import Array, Limits, Run, ceil_div, padded
from gpusketch_kernels.tables import PullBackTables

# Shorter rounds would be mostly barriers.
SHORTEST_ROUND = 32


@dataclass(frozen=True)
class CudaHadamardPullBack(CudaPlan):
    team: Team
    target: np.dtype
    others: int
    planes: int

    @classmethod
    def choose(
        cls, tables: PullBackTables, source: np.dtype, target: np.dtype, limits: Limits
    ) -> "CudaHadamardPullBack | None":
        """None where this kernel does not apply."""
        others, planes = len(tables.others.signs), len(tables.signs)
        team = Team.of(source, max([tables.length, *tables.others.lengths]))
        fits = others < MAX_FACTORS_PER_LAUNCH and team.size <= 512 and team.fits((others + 1) * planes, limits)
        return (
            cls(team, target, others, planes) if fits and tables.length >= SHORTEST_ROUND and tables.is_dealt else None
        )

    @property
    def row_bytes(self) -> int:
        return (self.others + 1) * self.planes * self.team.row_bytes

    @property
    def kernels(self) -> list[CudaKernel]:
        team, rows, threads = self.team, rows_per_block(self.row_bytes), max(256, self.team.size)
        parameters = (
            *(Matrices(team.source, self.others + 1), Matrices(self.target), np.int64),
            *(Pointer(np.uint32), Pointer(np.uint16), np.int32, Pointer(np.int8), team.real.type, team.real.type),
        )
        arguments = team.source, self.target, *team.template_arguments, self.others, self.planes, rows, threads
        return [
            CudaKernel(
                "hadamard_pull_back.cu", "hadamard_pull_back", arguments, parameters, threads, rows * self.row_bytes
            )
        ]

    def blocks(self, n_rows: int) -> list[int]:
        return [ceil_div(n_rows, rows_per_block(self.row_bytes))]

    def bind(self, gpu: Gpu, tables: PullBackTables) -> Run:
        launch, others = gpu.load(self.kernels[0]), tables.others
        constants = (
            gpu.keep(np.stack([self.team.sign_words(signs) for signs in others.signs])) if self.others else None,
            gpu.keep(np.vstack([others.picks, tables.picks]).astype(np.uint16)),
            tables.length,
            gpu.keep(padded(tables.signs, self.team.length)),
            others.scale,
            others.gain,
        )

        def run(inputs: Sequence[Array], out: Array, _: None) -> None:
            launch(*self.blocks(out.shape[0]), inputs, [out], out.shape[0], *constants)

        return run
