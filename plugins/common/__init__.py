"""What convolution and matmul share: the epilogue, split-K, and their kernels' operands."""
