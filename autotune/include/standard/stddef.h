// size_t and ptrdiff_t are built in to NVRTC.
#ifndef __CUDACC_RTC__
#include_next <stddef.h>
#endif
