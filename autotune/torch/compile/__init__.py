"""The back end of `torch.compile`: a pass that puts the kernels into Inductor's graphs."""
