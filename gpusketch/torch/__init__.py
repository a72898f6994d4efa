"""PyTorch layers. Sketches themselves need no import from here: on tensors, they are differentiable as they are."""

from gpusketch.torch.layers import CompactBilinearPooling, CompactMultilinearPooling, SketchLayer

__all__ = ["CompactBilinearPooling", "CompactMultilinearPooling", "SketchLayer"]
