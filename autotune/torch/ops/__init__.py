"""The kernels as custom ops in `torch.ops.autotune`, and the functions that call them."""
