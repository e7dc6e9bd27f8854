"""Iteration control: convergence, checkpoints, progress and memory planning."""
