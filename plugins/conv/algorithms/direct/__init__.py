"""Plain multiply-adds from global memory, for every problem on every device."""
