"""Triton kernels, each beside its launch plan. Plans load without Triton."""
