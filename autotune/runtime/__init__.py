"""Child processes, the compile pool, the GPU lock, and errors in a plugin's code."""
