"""The benchmarks' peers compute what we do, and the GPU gate runs from end to end."""

import subprocess
import sys

import numpy as np
import pytest

from gpusketch.bench import contests
from gpusketch.bench.arena import Arena
from gpusketch.bench.pooling import pooling
from gpusketch_kernels.cpu.device import CPU
from perf import gate
from perf.machine import Machine
from perf.operations import OPERATIONS
from perf.shapes import Shape
from tests import ROOT, emulator
from tests.truth import assert_close, normal


@pytest.mark.parametrize("contest", [contests.tensor_srht, contests.tensor_sketch])
def test_peers_give_the_same_sketch(contest, rng):
    own = contest(Arena(CPU), [normal(rng, (5, 30)), normal(rng, (5, 64))], 51)
    same_maps = [peer for name, peer in own.peers.items() if "dense" not in name]
    assert len(same_maps) >= 2
    for peer in same_maps:
        assert_close(np.asarray(peer()), own.ours())


def test_pooling_peers_give_the_same_gradients():
    own = pooling(Arena(CPU), 2, 9, 3, 20, shared=False)
    for peer in own.peers.values():
        assert_close(np.stack(peer()), np.stack(own.ours()))


def test_the_gate_names_skips_and_outlives_failures(tmp_path):
    for step, outcome in (
        (gate.Step("", ["true"], 9, ("no-such-tool",)), "skipped: no no-such-tool"),
        (gate.Step("", ["false"], 9), "FAILED: see log"),
        (gate.Step("", ["sleep", "60"], 0), "FAILED: stopped after 0 s, see log"),
    ):
        assert gate.outcome_of(step, tmp_path / "log") == outcome


@pytest.mark.tooling
def test_rehearsal_of_the_gate(tmp_path, project_environment):
    subprocess.run(
        [sys.executable, "-m", "perf.gate", "--rehearse", "--output", tmp_path], env=project_environment, cwd=ROOT
    )
    page = (tmp_path / "gate.md").read_text()
    assert page.count("passed") == 4 and "Emulated" in page and gate.kernel_hash() in page, [
        log.read_text() for log in tmp_path.glob("*.log")
    ]
    assert "TensorSRHT" in (tmp_path / "gpu.md").read_text()


@pytest.mark.parametrize("name", OPERATIONS)
def test_every_swept_operation_runs_on_the_cpu_and_can_be_profiled_on_a_gpu(name):
    shape = Shape(12, 9, 20, 2)
    own = OPERATIONS[name](Arena(CPU), shape)
    assert own.peers and all(call() is not None for call in (own.ours, *own.peers.values()))
    machine = Machine(emulator.is_installed())
    with machine.tensors_on_gpu():
        assert OPERATIONS[name](machine.arena, shape).ours() is not None
