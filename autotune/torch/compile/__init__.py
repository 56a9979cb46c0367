"""The back end of `torch.compile`: passes that put the kernels into the graphs of Inductor."""
