// Makes the compiler describe a kernel's parameters, in two variables that parameters.py reads.
//
// C++17 cannot list a struct's members, but it can initialise them: a flat list in braces reaches
// every scalar of nested structs, bases and arrays in turn. Each item of that list is a `Probe`,
// which notes the type that it is converted to, and gives a value whose only set bit is the lowest.
// So `__autotune_types` lists the members, and the bytes of `__autotune_samples` show their
// offsets.
#pragma once

namespace autotune {
struct float16;
struct bfloat16;
}  // namespace autotune
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
#ifdef __CUDACC__
struct __half;
struct __half2;
struct __nv_bfloat16;
struct __nv_bfloat162;
#endif

namespace __autotune {

template <bool condition>
struct If {};
template <>
struct If<true> {
  using True = int;
};

template <int... items>
struct List {
  template <int... more>
  static List<items..., int(sizeof...(items)) + more...> join(List<more...>);
};
template <int count>
struct Upto {
  using Items = decltype(Upto<count / 2>::Items::join(typename Upto<(count + 1) / 2>::Items()));
};
template <>
struct Upto<1> {
  using Items = List<0>;
};

// A type that a Python number can fill. `code` holds its kind, its bytes and its number of lanes.
template <class T, class = int>
struct Scalar {
  enum { code = 0 };
};

template <class T, char kind>
struct Number {
  enum { code = kind | sizeof(T) << 8 | 1 << 12 };
  static constexpr T marked() { return T(kind != 'f' ? 1 : sizeof(T) == 4 ? 0x1p-149 : 0x1p-1074); }
};
template <class T>
struct Integer : Number<T, (T(-1) < T(0) ? 'i' : 'u')> {};

// A class with constructors, which holds `lanes` numbers.
template <class T, char kind, int bytes, int lanes = 1, class Lane = T>
struct Wrapper {
  enum { code = kind | bytes << 8 | lanes << 12 };
  struct Bytes {
    char all[bytes];
  };
  static constexpr T marked() {
    if constexpr (lanes == 3) {
      return T(1, 1, 1);
    } else if constexpr (lanes == 2) {
      return T(Scalar<Lane>::marked(), Scalar<Lane>::marked());
    } else {
#if defined(__CUDACC_RTC__) || defined(__clang__) || __GNUC__ >= 11
      return __builtin_bit_cast(T, Bytes{{1}});
#else
      return T();
#endif
    }
  }
};

// clang-format off
template <> struct Scalar<bool> : Number<bool, 'b'> {};
template <> struct Scalar<float> : Number<float, 'f'> {};
template <> struct Scalar<double> : Number<double, 'f'> {};
template <> struct Scalar<char> : Integer<char> {};
template <> struct Scalar<signed char> : Integer<signed char> {};
template <> struct Scalar<unsigned char> : Integer<unsigned char> {};
template <> struct Scalar<short> : Integer<short> {};
template <> struct Scalar<unsigned short> : Integer<unsigned short> {};
template <> struct Scalar<int> : Integer<int> {};
template <> struct Scalar<unsigned> : Integer<unsigned> {};
template <> struct Scalar<long> : Integer<long> {};
template <> struct Scalar<unsigned long> : Integer<unsigned long> {};
template <> struct Scalar<long long> : Integer<long long> {};
template <> struct Scalar<unsigned long long> : Integer<unsigned long long> {};
template <> struct Scalar<dim3> : Wrapper<dim3, 'u', 4, 3> {};
template <> struct Scalar<__half> : Wrapper<__half, 'f', 2> {};
template <> struct Scalar<__half2> : Wrapper<__half2, 'f', 2, 2, __half> {};
template <> struct Scalar<__nv_bfloat16> : Wrapper<__nv_bfloat16, 'B', 2> {};
template <> struct Scalar<__nv_bfloat162> : Wrapper<__nv_bfloat162, 'B', 2, 2, __nv_bfloat16> {};
template <> struct Scalar<__nv_fp8_e4m3> : Wrapper<__nv_fp8_e4m3, '4', 1> {};
template <> struct Scalar<__nv_fp8_e5m2> : Wrapper<__nv_fp8_e5m2, '5', 1> {};
template <> struct Scalar<autotune::float16> : Wrapper<autotune::float16, 'f', 2> {};
template <> struct Scalar<autotune::bfloat16> : Wrapper<autotune::bfloat16, 'B', 2> {};
// clang-format on

template <class T>
struct Scalar<T, typename If<__is_enum(T)>::True> {
  enum { code = Scalar<__underlying_type(T)>::code };
  static constexpr T marked() { return T(1); }
};

template <class T>
struct Scalar<T*> {
  enum { code = 'p' | 8 << 8 | 1 << 12 };
  static constexpr T* marked() { return nullptr; }
};

// A constant pointer is null or the address of an object, so only an object can mark a pointer.
// That is needed only in a struct aligned beyond 8 bytes: elsewhere a pointer's offset follows
// from the member before it.
template <class T>
__device__ T target;

template <class T, class = int>
struct Object {
  static constexpr decltype(nullptr) address() { return nullptr; }
};
template <class T>
struct Object<T, typename If<sizeof(T) <= 4096>::True> {
  static constexpr T* address() {
    if constexpr (__is_trivially_constructible(T)) return &target<T>;
    return nullptr;
  }
};
template <>
struct Object<void> : Object<char> {};

template <class Pointer>
struct Target;
template <class T>
struct Target<T*> : Object<T> {};
template <class T>
struct Target<const T*> : Object<T> {};

template <bool marks_pointers>
struct Probe {
  unsigned* code;

  template <class T, typename If<!!Scalar<T>::code>::True = 0>
  constexpr operator T() const {
    *code = Scalar<T>::code;
    if constexpr (marks_pointers && char(Scalar<T>::code) == 'p') {
      const T pointer = Target<T>::address();
      if (pointer) *code ^= 'P' ^ 'p';
      return pointer;
    } else {
      return Scalar<T>::marked();
    }
  }

  // The list must not enter a union, or call a constructor.
  template <class T,
            typename If<!Scalar<T>::code && (__is_union(T) || !__is_aggregate(T))>::True = 0>
  operator T() const = delete;
};

struct Anything {
  template <class T>
  operator T() const;
};

template <class T>
struct Box {
  T value;
};

// `fill` exists if a T has at least as many scalars as the list has items.
template <class T, int... items, class Item = Probe<(alignof(T) > 8)>>
constexpr auto fill(List<items...>, unsigned* codes) -> decltype(Box<T>{Item{codes + items}...}) {
  return Box<T>{Item{codes + items}...};
}

template <class T, int count>
struct Scalars {
  using Items = typename Upto<count>::Items;

  template <class U, int... items>
  static auto overfill(List<items...>)
      -> decltype(Box<U>{Probe<false>{(unsigned*)0 + items}..., Anything{}}, char());
  template <class U>
  static long overfill(...);
  template <class U>
  static auto reach(int) -> decltype(fill<U>(Items(), nullptr), char());
  template <class U>
  static long reach(...);

  static constexpr bool exist() { return sizeof(reach<T>(0)) == 1; }
  static constexpr bool are_all() { return sizeof(overfill<T>(Items())) != 1; }
  static constexpr bool try_filling() {
    unsigned codes[count] = {};
    return fill<T>(Items(), codes), true;
  }
};

template <class T, int count, typename If<Scalars<T, count>::try_filling()>::True = 0>
constexpr bool is_constant(int) {
  return true;
}
template <class T, int count>
constexpr bool is_constant(long) {
  return false;
}

// The number of scalars in a T, by bisection; 0 if it has a member of any other kind.
template <class T, int least = 0, int most = sizeof(T)>
constexpr int count_scalars() {
  constexpr int middle = (least + most + 1) / 2;
  if constexpr (Scalar<T>::code != 0 && !__is_class(T)) {
    return 1;
  } else if constexpr (least < most) {
    constexpr bool reached = Scalars<T, middle>::exist();
    return count_scalars<T, (reached ? middle : least), (reached ? most : middle - 1)>();
  } else if constexpr (least == 0) {
    return 0;
  } else if constexpr (Scalars<T, least>::are_all()) {
    return is_constant<T, least>(0) ? least : 0;
  } else {
    return 0;
  }
}

template <class T, int count = count_scalars<T>()>
struct Parameter {
  enum { scalars = count };
  using Sample = Box<T>;
  static constexpr Sample sample(unsigned* codes) {
    return fill<T>(typename Upto<count>::Items(), codes);
  }
};
template <class T>
struct Parameter<T, 0> {
  enum { scalars = 0 };
  using Sample = char;
  static constexpr Sample sample(unsigned*) { return 0; }
};

// A sample of each parameter, from the last to the first. `make` writes a row for each, in order:
// its size, its alignment, the offset of its sample, its number of scalars, and their codes.
template <class... None>
struct Samples {
  enum { words = 0 };
  char nonzero;
  static constexpr Samples make(unsigned*) { return {1}; }
};
template <class T, class... Rest>
struct Samples<T, Rest...> {
  using Sample = typename Parameter<T>::Sample;
  enum { row = 4 + Parameter<T>::scalars, words = int(row) + int(Samples<Rest...>::words) };
  Samples<Rest...> rest;
  Sample first;

  static constexpr Samples make(unsigned* table) {
    table[0] = sizeof(T);
    table[1] = alignof(T);
    table[2] = (sizeof(Samples<Rest...>) + alignof(Sample) - 1) / alignof(Sample) * alignof(Sample);
    table[3] = Parameter<T>::scalars;
    return {Samples<Rest...>::make(table + row), Parameter<T>::sample(table + 4)};
  }
};

template <class All>
struct Description {
  unsigned table[All::words + 1];  // A size of 0 ends the rows.
  unsigned nonzero = 1;            // A variable that is all zeros would not be in the file.

  static constexpr Description __types() {
    Description types = {};
    All::make(types.table);
    return types;
  }
  static constexpr All __samples() {
    Description unused = {};
    return All::make(unused.table);
  }
};

template <class... Parameters>
Description<Samples<Parameters...>> __describe(void (*kernel)(Parameters...));

}  // namespace __autotune

// This is expanded after the kernel's macros, so it uses only names that are reserved.
#define __AUTOTUNE_DESCRIBE(...)                                                \
  using __autotune_description = decltype(__autotune::__describe(__VA_ARGS__)); \
  __device__ auto __autotune_types = __autotune_description::__types();         \
  __device__ auto __autotune_samples = __autotune_description::__samples();
