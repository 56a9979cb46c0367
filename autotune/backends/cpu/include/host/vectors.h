// The built-in vector types, aligned as on a GPU so that the sanitizer sees misaligned accesses.
#pragma once

// clang-format off
#define AUTOTUNE_VECTORS(name, Item)                                                        \
  struct name##1 { Item x; };                                                               \
  struct alignas(2 * sizeof(Item)) name##2 { Item x, y; };                                  \
  struct name##3 { Item x, y, z; };                                                         \
  struct alignas(sizeof(Item) < 4 ? 4 * sizeof(Item) : 16) name##4 { Item x, y, z, w; };    \
  inline name##1 make_##name##1(Item x) { return {x}; }                                     \
  inline name##2 make_##name##2(Item x, Item y) { return {x, y}; }                          \
  inline name##3 make_##name##3(Item x, Item y, Item z) { return {x, y, z}; }               \
  inline name##4 make_##name##4(Item x, Item y, Item z, Item w) { return {x, y, z, w}; }
// clang-format on

AUTOTUNE_VECTORS(char, signed char)
AUTOTUNE_VECTORS(uchar, unsigned char)
AUTOTUNE_VECTORS(short, short)
AUTOTUNE_VECTORS(ushort, unsigned short)
AUTOTUNE_VECTORS(int, int)
AUTOTUNE_VECTORS(uint, unsigned)
AUTOTUNE_VECTORS(long, long)
AUTOTUNE_VECTORS(ulong, unsigned long)
AUTOTUNE_VECTORS(longlong, long long)
AUTOTUNE_VECTORS(ulonglong, unsigned long long)
AUTOTUNE_VECTORS(float, float)
AUTOTUNE_VECTORS(double, double)
#undef AUTOTUNE_VECTORS

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 from) : x(from.x), y(from.y), z(from.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};
