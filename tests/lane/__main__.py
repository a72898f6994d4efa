"""Builds every kernel for sm_80, 90, 100 and 120. Fails if one spills, or asks more of a card than it has."""

import argparse

from gpusketch.selfcheck import ALL_TYPES, cases_for
from gpusketch_kernels.dtypes import FLOAT16, FLOAT32, FLOAT64, bfloat16
from gpusketch_kernels.gpu import gpu
from tests.lane.recording import CARDS, build_all, kernels_of

COVERING_TYPES = {"80": [FLOAT64], "90": [FLOAT32], "100": [FLOAT16], "120": [bfloat16()]}

parser = argparse.ArgumentParser(prog="python -m tests.lane", description=__doc__)
parser.add_argument("--all", action="store_true", help="every type on every card, where the default is one on each")
parser.add_argument("--card", choices=COVERING_TYPES, help="only this compute capability")
options, faults = parser.parse_args(), []
for index, card in enumerate(CARDS):
    if options.card not in (None, card.capability):
        continue
    kernels = [
        kernel
        for dtype in (ALL_TYPES if options.all else COVERING_TYPES[card.capability])
        for _, preference, case in cases_for(gpu(index), FLOAT32)
        # Triton takes no float64.
        for kernel in kernels_of(
            case, card, FLOAT32 if (preference, dtype) == ("triton", FLOAT64) else dtype, preference
        )
    ]
    for each in build_all(kernels, card):
        usage = f"{each.registers:3} registers {each.stack_bytes:3} spilled {each.shared_bytes:6} shared"
        print(line := f"sm_{each.capability} {usage}  {each.name}")
        if each.stack_bytes or each.shared_bytes > card.shared_bytes or each.registers * each.threads > 1 << 16:
            faults.append(line)
raise SystemExit("\n".join(["These do not fit:", *faults]) if faults else 0)
