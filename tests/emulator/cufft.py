"""cuFFT's batched real transforms, with the rules that a caller can break."""

import numpy as np
import scipy.fft

from tests.emulator import machine
from tests.emulator.cuda import Counts
from tests.emulator.machine import EmulatorError


class Plan:
    def __init__(self, a, shape, axes, value_type):
        assert axes == (a.ndim - 1,) and a.flags.c_contiguous and value_type in ("R2C", "C2R")
        machine.note_wait()
        (self.length,), self.batch, self.forward = shape, a.size // a.shape[-1], value_type == "R2C"
        self.source_type, self.stream = a.dtype, machine.state.stream.ptr

    def fft(self, a, out, direction):
        signals, spectra = (a, out) if self.forward else (out, a)
        problems = {
            "the wrong type": a.dtype != self.source_type or spectra.itemsize != 2 * signals.itemsize,
            "the wrong size": (signals.size, spectra.size)
            != (self.batch * self.length, self.batch * (self.length // 2 + 1)),
            "gaps": not (a.flags.c_contiguous and out.flags.c_contiguous),
            "an address that is not aligned to a complex value": (a.data.ptr | out.data.ptr) % spectra.itemsize,
            "overlap": np.shares_memory(a.host, out.host),
            "a plan that another stream uses": machine.state.stream.ptr != self.stream,
        }
        for problem, occurs in problems.items():
            if occurs:
                raise EmulatorError(f"cuFFT was given arrays with {problem}")
        machine.launch("cuFFT", lambda: self._run(a, out))

    def _run(self, a, out):
        if machine.state.counts is not None:  # the least that cuFFT can move
            read, written = ({array.data.mem.ptr: array.nbytes} for array in (a, out))
            machine.state.counts.append(Counts(read, written, np.empty((0, 2), int)))
        if self.forward:
            out.host[...] = scipy.fft.rfft(a.host)
        else:
            out.host[...] = scipy.fft.irfft(a.host, self.length, norm="forward")
            a.host.fill(np.nan)  # an inverse real transform may overwrite its input
