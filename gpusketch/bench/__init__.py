"""Timing our operations beside what a user would otherwise run. `gpusketch bench` and perf/ share it."""
