// Complex numbers, which are `float2` and `double2` with the real part in `x`.
#pragma once

using cuFloatComplex = float2;
using cuDoubleComplex = double2;
using cuComplex = cuFloatComplex;

// clang-format off
#define AUTOTUNE_COMPLEX(Z, Real, f)                                                          \
  inline Z make_##Z(Real x, Real y) { return {x, y}; }                                        \
  inline Real cuCreal##f(Z a) { return a.x; }                                                 \
  inline Real cuCimag##f(Z a) { return a.y; }                                                 \
  inline Real cuCabs##f(Z a) { return hypot##f(a.x, a.y); }                                   \
  inline Z cuConj##f(Z a) { return {a.x, -a.y}; }                                             \
  inline Z cuCadd##f(Z a, Z b) { return {a.x + b.x, a.y + b.y}; }                             \
  inline Z cuCsub##f(Z a, Z b) { return {a.x - b.x, a.y - b.y}; }                             \
  inline Z cuCmul##f(Z a, Z b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; }     \
  inline Z cuCfma##f(Z a, Z b, Z c) { return cuCadd##f(cuCmul##f(a, b), c); }                 \
  inline Z cuCdiv##f(Z a, Z b) {                                                              \
    const Real length = cuCabs##f(b);                                                         \
    return cuCmul##f({a.x / length, a.y / length}, {b.x / length, -b.y / length});            \
  }
// clang-format on

AUTOTUNE_COMPLEX(cuFloatComplex, float, f)
AUTOTUNE_COMPLEX(cuDoubleComplex, double, )
#undef AUTOTUNE_COMPLEX

inline cuComplex make_cuComplex(float x, float y) { return {x, y}; }
inline cuDoubleComplex cuComplexFloatToDouble(cuFloatComplex a) { return {a.x, a.y}; }
inline cuFloatComplex cuComplexDoubleToFloat(cuDoubleComplex a) { return {float(a.x), float(a.y)}; }
