"""CUDA C++ kernels, each beside its launch plan."""
