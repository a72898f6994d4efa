"""How gpusketch runs fast: kernels, their launch plans and their launchers. Not a public interface."""
