"""Which kernels a call would load on each card. Importing this replaces CuPy for the whole process."""

from concurrent.futures import ThreadPoolExecutor

import gpusketch as gs
from gpusketch.selfcheck import Inputs
from gpusketch_kernels.gpu import Gpu, gpu
from tests import emulator
from tests.emulator import machine
from tests.lane.compilers import build

machine.CARDS = CARDS = (
    machine.Card("A100", "80", 163 << 10, 108),
    machine.Card("H100", "90", 227 << 10, 132),
    machine.Card("B200", "100", 227 << 10, 148),
    machine.Card("RTX 5090", "120", 99 << 10, 170),
)
machine.POISON = 0  # nothing is launched, and estimators look at what they get back
emulator.install(interpret_triton=False)

_loaded = []


def _record(_, kernel):
    _loaded.append(kernel)
    return lambda *arguments: None


Gpu.load = _record


def kernels_of(case, card, dtype, kernels):
    _loaded.clear()
    device = gpu(CARDS.index(card))
    with device.activate(), gs.config_context(kernels=kernels, check="never"):
        case(Inputs(device, dtype))
    return list(_loaded)


def build_all(kernels, card):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda kernel: build(kernel, int(card.capability)), dict.fromkeys(kernels)))
