// memcpy and memset are built in to NVRTC.
