"""Chooses how each primitive runs, and checks the result. Only this package asks which backend is in use."""
