"""What the patterns of convolutions and of matrix products share."""
