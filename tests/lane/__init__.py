"""The compile lane: builds GPU kernels with the real compilers, for cards that are not there.

Triton's compiler and its interpreter cannot share a process, so run it as ``python -m tests.lane``.
"""
