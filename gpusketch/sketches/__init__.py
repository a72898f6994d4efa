"""One module a family of sketches: its tables, and how it composes primitives."""
