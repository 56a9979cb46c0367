"""The CUDA back end. `nvrtc` needs no driver; `backend` needs a GPU."""
