"""The definition of each primitive: short, obvious, float64, and sharing no code with a kernel.

Functions take the array module `xp`, so that ``kernels="reference"`` leaves data on its device.
"""
