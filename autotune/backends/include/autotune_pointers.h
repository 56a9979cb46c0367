// Makes the compiler say what a kernel's pointers point to, in a variable that parameters.py reads.
//
// It has a word for each scalar that autotune_parameters.h lists, and finds them in the same way.
// The word of a pointer to a type whose scalars are known holds, from the lowest bit up:
//   16 bits: the code that all those scalars have, or 0 if they differ
//   16 bits: a checksum of their codes in order
//   16 bits: the size of the type
// The next bit is set if the type is const. Pointers to void and to bytes have only that. A type
// whose scalars are unknown has only its size, that bit, and above it its alignment.
#pragma once

#include <autotune_parameters.h>

namespace __autotune {

using Word = unsigned long long;

template <class T, class = int>
struct Opaque {
  static constexpr Word word() { return 0; }
};
template <class T>
struct Opaque<T, typename If<(sizeof(T) > 1 && sizeof(T) < 32768)>::True> {
  static constexpr Word word() { return Word(sizeof(T)) << 32 | Word(alignof(T)) << 49; }
};

template <class T, class = int>
struct Pointee : Opaque<T> {};

// A larger struct would be slow to describe.
template <class T>
struct Pointee<T, typename If<sizeof(T) <= 512>::True> {
  static constexpr Word word() {
    if constexpr (!Scalar<T>::code && !__is_trivially_copyable(T)) {
      return Opaque<T>::word();
    } else if constexpr (constexpr int count = count_scalars<T>(); count == 0) {
      return Opaque<T>::word();
    } else {
      unsigned codes[count] = {};
      Parameter<T>::sample(codes);
      Word common = type_of(codes[0]), checksum = 0;
      for (const unsigned code : codes) {
        if (type_of(code) != common) common = 0;
        for (unsigned lane = 0; lane < code >> 12; ++lane) {
          checksum = (checksum * 31 + type_of(code)) % 65521;
        }
      }
      const bool is_byte = sizeof(T) == 1 && common == Scalar<unsigned char>::code % 4096;
      return is_byte ? 0 : common | checksum << 16 | Word(sizeof(T)) << 32;
    }
  }

  static constexpr unsigned type_of(unsigned code) {
    return char(code) == 'P' ? type_of(Scalar<void*>::code) : code % 4096;
  }
};

template <>
struct Pointee<char> : Pointee<void> {};

template <class T>
struct Pointer {
  static constexpr Word word() { return 0; }
};
template <class T>
struct Pointer<T*> : Pointee<T> {};
template <class T>
struct Pointer<volatile T*> : Pointer<T*> {};
template <class T, unsigned long length>
struct Pointer<T (*)[length]> : Pointer<T*> {};
template <class T>
struct ConstPointer {
  static constexpr Word word() { return Pointer<T*>::word() | 1ull << 48; }
};
template <class T>
struct Pointer<const T*> : ConstPointer<T> {};
template <class T>
struct Pointer<const volatile T*> : ConstPointer<T> {};
template <class T, unsigned long length>
struct Pointer<const T (*)[length]> : ConstPointer<T> {};
template <class T, unsigned long length>
struct Pointer<volatile T (*)[length]> : Pointer<T*> {};
template <class T, unsigned long length>
struct Pointer<const volatile T (*)[length]> : ConstPointer<T> {};

struct PointerProbe {
  Word* word;

  template <class T, typename If<!!Scalar<T>::code>::True = 0>
  constexpr operator T() const {
    *word = Pointer<T>::word();
    return Scalar<T>::marked();
  }

  template <class T,
            typename If<!Scalar<T>::code && (__is_union(T) || !__is_aggregate(T))>::True = 0>
  operator T() const = delete;
};

template <class T, int... items>
constexpr Box<T> probe_pointers(List<items...>, Word* words) {
  return Box<T>{PointerProbe{words + items}...};
}

template <class... Parameters>
struct Pointers {
  Word words[(1 + ... + Parameter<Parameters>::scalars)];
  Word nonzero = 1;

  template <class T>
  constexpr void add(int& position) {
    if constexpr (Scalar<T>::code != 0 && !__is_class(T)) {
      words[position++] = Pointer<T>::word();
    } else if constexpr (constexpr int count = Parameter<T>::scalars; count > 0) {
      probe_pointers<T>(typename Upto<count>::Items(), words + position);
      position += count;
    }
  }

  static constexpr Pointers __all() {
    Pointers all = {};
    int position = 0;
    (all.template add<Parameters>(position), ...);
    return (void)position, all;
  }
};

template <class... Parameters>
Pointers<Parameters...> __describe_pointers(void (*kernel)(Parameters...));

}  // namespace __autotune

// This is expanded after the kernel's macros, so it uses only names that are reserved.
#define __AUTOTUNE_DESCRIBE_POINTERS(...) \
  __device__ auto __autotune_pointees =   \
      decltype(__autotune::__describe_pointers(__VA_ARGS__))::__all();

// The word of a pointer to a variable. The second word keeps it out of the zero-filled section.
#define __AUTOTUNE_DESCRIBE_VARIABLE(__label, ...) \
  __device__ __autotune::Word __label[] = {__autotune::Pointer<decltype(&__VA_ARGS__)>::word(), 1};
