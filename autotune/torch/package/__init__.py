"""AOTInductor packages that hold our kernels, and run without autotune."""
