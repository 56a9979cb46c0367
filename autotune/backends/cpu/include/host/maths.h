// Math functions: the C library's, those that CUDA adds, and the intrinsics. The fast, approximate
// intrinsics are as accurate here as the functions that they stand for.
#pragma once

// clang-format off

// Each of these macros gives `namef` for floats, and `name` for both doubles and floats.
#define AUTOTUNE_UNARY(name)                                          \
  extern "C" float name##f(float) noexcept;                           \
  extern "C" double name(double) noexcept;                            \
  inline float name(float x) { return name##f(x); }
#define AUTOTUNE_BINARY(name, Narrow, Wide)                           \
  extern "C" float name##f(float, Narrow) noexcept;                   \
  extern "C" double name(double, Wide) noexcept;                      \
  inline float name(float x, Narrow y) { return name##f(x, y); }
#define AUTOTUNE_TO_INTEGER(name, Integer)                            \
  extern "C" Integer name##f(float) noexcept;                         \
  extern "C" Integer name(double) noexcept;                           \
  inline Integer name(float x) { return name##f(x); }
#define AUTOTUNE_DERIVED(name, value)                                 \
  inline double name(double x) { return value; }                      \
  inline float name##f(float x) { return name(double(x)); }           \
  inline float name(float x) { return name##f(x); }

AUTOTUNE_UNARY(fabs) AUTOTUNE_UNARY(sqrt) AUTOTUNE_UNARY(cbrt)
AUTOTUNE_UNARY(exp) AUTOTUNE_UNARY(exp2) AUTOTUNE_UNARY(exp10) AUTOTUNE_UNARY(expm1)
AUTOTUNE_UNARY(log) AUTOTUNE_UNARY(log2) AUTOTUNE_UNARY(log10) AUTOTUNE_UNARY(log1p)
AUTOTUNE_UNARY(sin) AUTOTUNE_UNARY(cos) AUTOTUNE_UNARY(tan)
AUTOTUNE_UNARY(asin) AUTOTUNE_UNARY(acos) AUTOTUNE_UNARY(atan)
AUTOTUNE_UNARY(sinh) AUTOTUNE_UNARY(cosh) AUTOTUNE_UNARY(tanh)
AUTOTUNE_UNARY(asinh) AUTOTUNE_UNARY(acosh) AUTOTUNE_UNARY(atanh)
AUTOTUNE_UNARY(erf) AUTOTUNE_UNARY(erfc) AUTOTUNE_UNARY(lgamma) AUTOTUNE_UNARY(tgamma)
AUTOTUNE_UNARY(floor) AUTOTUNE_UNARY(ceil) AUTOTUNE_UNARY(trunc) AUTOTUNE_UNARY(round)
AUTOTUNE_UNARY(rint) AUTOTUNE_UNARY(nearbyint) AUTOTUNE_UNARY(logb)
AUTOTUNE_BINARY(fmin, float, double) AUTOTUNE_BINARY(fmax, float, double)
AUTOTUNE_BINARY(fdim, float, double) AUTOTUNE_BINARY(copysign, float, double)
AUTOTUNE_BINARY(fmod, float, double) AUTOTUNE_BINARY(remainder, float, double)
AUTOTUNE_BINARY(pow, float, double) AUTOTUNE_BINARY(atan2, float, double)
AUTOTUNE_BINARY(hypot, float, double) AUTOTUNE_BINARY(nextafter, float, double)
AUTOTUNE_BINARY(ldexp, int, int) AUTOTUNE_BINARY(scalbn, int, int)
AUTOTUNE_BINARY(frexp, int*, int*) AUTOTUNE_BINARY(modf, float*, double*)
AUTOTUNE_TO_INTEGER(lrint, long) AUTOTUNE_TO_INTEGER(llrint, long long)
AUTOTUNE_TO_INTEGER(lround, long) AUTOTUNE_TO_INTEGER(llround, long long)
AUTOTUNE_TO_INTEGER(ilogb, int)

namespace autotune::host {

constexpr double pi = 3.14159265358979323846, root_two = 1.41421356237309504880;

// The x in [-1/2, 1/2] with the same sin(pi x), so that whole and half turns come out exact.
inline double folded(double x) {
  x = remainder(x, 2.);
  return fabs(x) > .5 ? copysign(1., x) - x : x;
}

// Newton's method on log(erfc(x)), which is concave, from a start above the root.
inline double inverse_erfc(double y) {
  if (y > 1) return -inverse_erfc(2 - y);
  double x = sqrt(-log(y));
  for (int step = 0; y > 0 && step < 8; ++step) {
    x += log(erfc(x) / y) * erfc(x) / exp(-x * x) * sqrt(pi) / 2;
  }
  return x;
}

// Near zero, 1 - y has lost digits of y, which one step on erf restores.
inline double inverse_erf(double y) {
  const double x = copysign(inverse_erfc(1 - fabs(y)), y);
  return fabs(y) < .5 ? x - (erf(x) - y) * exp(x * x) * sqrt(pi) / 2 : x;
}

// A GPU's conversions saturate, and turn NaN into zero.
template <class Integer>
inline Integer saturated(double whole) {
  constexpr bool is_signed = Integer(-1) < 0;
  constexpr Integer most = ~0ull >> (64 - 8 * sizeof(Integer) + is_signed), least = ~most;
  return whole >= most ? most : whole <= least ? least : whole == whole ? Integer(whole) : 0;
}

}  // namespace autotune::host

AUTOTUNE_DERIVED(rsqrt, 1 / sqrt(x))
AUTOTUNE_DERIVED(rcbrt, 1 / cbrt(x))
AUTOTUNE_DERIVED(sinpi, sin(autotune::host::pi * autotune::host::folded(x)))
AUTOTUNE_DERIVED(cospi, sinpi(.5 - fabs(remainder(x, 2.))))
AUTOTUNE_DERIVED(erfinv, autotune::host::inverse_erf(x))
AUTOTUNE_DERIVED(erfcinv, autotune::host::inverse_erfc(x))
AUTOTUNE_DERIVED(normcdf, erfc(-x / autotune::host::root_two) / 2)
AUTOTUNE_DERIVED(normcdfinv, -autotune::host::root_two * erfcinv(2 * x))

#define AUTOTUNE_ROUNDINGS(name, Integer)                                                      \
  inline Integer name##_rn(double x) { return autotune::host::saturated<Integer>(rint(x)); }   \
  inline Integer name##_rz(double x) { return autotune::host::saturated<Integer>(trunc(x)); }  \
  inline Integer name##_ru(double x) { return autotune::host::saturated<Integer>(ceil(x)); }   \
  inline Integer name##_rd(double x) { return autotune::host::saturated<Integer>(floor(x)); }
#define AUTOTUNE_CONVERSIONS(name, Integer)                                                    \
  AUTOTUNE_ROUNDINGS(__float2##name, Integer)                                                  \
  AUTOTUNE_ROUNDINGS(__double2##name, Integer)                                                 \
  inline float __##name##2float_rn(Integer x) { return x; }                                    \
  inline double __##name##2double_rn(Integer x) { return x; }

AUTOTUNE_CONVERSIONS(int, int) AUTOTUNE_CONVERSIONS(uint, unsigned)
AUTOTUNE_CONVERSIONS(ll, long long) AUTOTUNE_CONVERSIONS(ull, unsigned long long)

#undef AUTOTUNE_UNARY
#undef AUTOTUNE_BINARY
#undef AUTOTUNE_TO_INTEGER
#undef AUTOTUNE_DERIVED
#undef AUTOTUNE_ROUNDINGS
#undef AUTOTUNE_CONVERSIONS

extern "C" float fmaf(float, float, float) noexcept;
extern "C" double fma(double, double, double) noexcept;
inline float fma(float a, float b, float c) { return fmaf(a, b, c); }
inline float pow(float x, int power) { return pow(double(x), double(power)); }
inline double pow(double x, int power) { return pow(x, double(power)); }
inline float rhypotf(float x, float y) { return 1 / hypotf(x, y); }
inline double rhypot(double x, double y) { return 1 / hypot(x, y); }
inline float norm3df(float x, float y, float z) { return hypotf(hypotf(x, y), z); }
inline double norm3d(double x, double y, double z) { return hypot(hypot(x, y), z); }
inline float fdividef(float a, float b) { return a / b; }
inline float nanf(const char*) { return __builtin_nanf(""); }
inline double nan(const char*) { return __builtin_nan(""); }

template <class Real> inline void sincos(Real x, Real* s, Real* c) { *s = sin(x), *c = cos(x); }
template <class Real> inline void sincospi(Real x, Real* s, Real* c) { *s = sinpi(x), *c = cospi(x); }
inline void sincosf(float x, float* s, float* c) { sincos(x, s, c); }
inline void sincospif(float x, float* s, float* c) { sincospi(x, s, c); }

inline bool isnan(double x) { return __builtin_isnan(x); }
inline bool isinf(double x) { return __builtin_isinf(x); }
inline bool isfinite(double x) { return __builtin_isfinite(x); }
inline bool signbit(double x) { return __builtin_signbit(x); }

// As templates, these give way to the C library's where a kernel includes <stdlib.h>.
template <class = void> inline int abs(int x) { return __builtin_abs(x); }
template <class = void> inline long abs(long x) { return __builtin_labs(x); }
template <class = void> inline long long abs(long long x) { return __builtin_llabs(x); }
template <class = void> inline float abs(float x) { return fabsf(x); }
template <class = void> inline double abs(double x) { return fabs(x); }
template <class = void> inline long labs(long x) { return abs(x); }
template <class = void> inline long long llabs(long long x) { return abs(x); }

template <class Left, class Right>
constexpr auto min(Left a, Right b) { return b < a || a != a ? b : a; }
template <class Left, class Right>
constexpr auto max(Left a, Right b) { return b > a || a != a ? b : a; }
inline unsigned umin(unsigned a, unsigned b) { return min(a, b); }
inline unsigned umax(unsigned a, unsigned b) { return max(a, b); }

inline float __expf(float x) { return expf(x); }
inline float __exp10f(float x) { return exp10f(x); }
inline float __logf(float x) { return logf(x); }
inline float __log2f(float x) { return log2f(x); }
inline float __log10f(float x) { return log10f(x); }
inline float __sinf(float x) { return sinf(x); }
inline float __cosf(float x) { return cosf(x); }
inline float __tanf(float x) { return tanf(x); }
inline float __tanhf(float x) { return tanhf(x); }
inline void __sincosf(float x, float* s, float* c) { sincos(x, s, c); }
inline float __powf(float x, float power) { return powf(x, power); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }

inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dsub_rn(double a, double b) { return a - b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double __ddiv_rn(double a, double b) { return a / b; }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }
inline double __drcp_rn(double x) { return 1 / x; }
inline double __dsqrt_rn(double x) { return sqrt(x); }
inline float __double2float_rn(double x) { return x; }

// clang-format on
