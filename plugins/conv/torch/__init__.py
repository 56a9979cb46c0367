"""What the family needs to know of PyTorch. Only `autotune.torch` imports this."""
