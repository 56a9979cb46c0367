"""An implicit GEMM on `mma.sync`. Configs call it `gemm`."""
