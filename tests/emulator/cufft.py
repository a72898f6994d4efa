"""cuFFT's batched real transforms, with the rules that a caller can break."""

import numpy as np
import scipy.fft

from tests.emulator import machine
from tests.emulator.cuda import Counts
from tests.emulator.machine import EmulatorError

# As cufft.h has them.
CUFFT_FORWARD, CUFFT_INVERSE = -1, 1
CUFFT_R2C, CUFFT_C2R, CUFFT_D2Z, CUFFT_Z2D = 0x2A, 0x2C, 0x6A, 0x6C
SOURCE_TYPES = {CUFFT_R2C: "f4", CUFFT_C2R: "c8", CUFFT_D2Z: "f8", CUFFT_Z2D: "c16"}


class Plan1d:
    def __init__(self, nx, fft_type, batch):
        machine.note_wait()
        self.length, self.batch, self.forward = nx, batch, fft_type in (CUFFT_R2C, CUFFT_D2Z)
        self.source_type, self.stream = SOURCE_TYPES[fft_type], machine.state.stream.ptr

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
