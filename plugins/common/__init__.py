"""What convolution and matmul share: operands, the epilogue, split-K, and estimates of time."""
