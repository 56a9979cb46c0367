// What a kernel needs of this header is in cuda_host.h, which it already has.
