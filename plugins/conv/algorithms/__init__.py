"""The ways to compute a convolution. Each folder has its plans, kernels and cost model."""
