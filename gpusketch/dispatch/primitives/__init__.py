"""One module a primitive: its kernels, its reference, and the size of its rounding errors."""
