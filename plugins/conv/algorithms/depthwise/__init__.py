"""Kernels for one input and one output channel in each group."""
