#pragma once

#if defined(__CUDACC_RTC__) && !defined(SIZE_MAX)
#define SIZE_MAX 18446744073709551615UL
#endif
#if defined(__CUDACC_RTC__) && !defined(INT64_C)
#define INT32_C(value) value
#define UINT32_C(value) value##U
#define INT64_C(value) value##LL
#define UINT64_C(value) value##ULL
#endif
