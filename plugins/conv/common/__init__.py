"""What the algorithms share: geometry, the epilogue, split-K, MMA helpers and cost terms."""
