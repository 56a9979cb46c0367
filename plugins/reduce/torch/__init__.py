"""What the family takes from a PyTorch model. Only the back end imports this."""
