"""Matrix products in PyTorch models. Only the back end imports this."""
