"""Matrix algorithms, written once over the primitives."""
