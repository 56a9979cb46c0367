"""`accelerate`: the kernels in a model that is not compiled."""
