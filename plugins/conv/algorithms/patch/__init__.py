"""The forward pass over few channels, with whole filters in shared memory."""
