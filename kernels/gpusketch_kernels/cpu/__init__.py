"""Numba kernels, each beside its launcher."""
