// Atomics. Blocks run on several host threads at once, so these are real ones.
#pragma once

namespace autotune::host {

// Keeps an argument out of template deduction, so that `atomicAdd(&count, 1)` converts it.
template <class Value>
struct Same {
  using type = Value;
};

template <class Value, class Update>
inline Value update_atomically(Value* address, Update update) {
  Value old, next;
  __atomic_load(address, &old, __ATOMIC_RELAXED);
  do {
    next = update(old);
  } while (
      !__atomic_compare_exchange(address, &old, &next, true, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED));
  return old;
}

}  // namespace autotune::host

#define AUTOTUNE_SCOPES(name)                   \
  template <class... Arguments>                 \
  inline auto name##_block(Arguments... all) {  \
    return name(all...);                        \
  }                                             \
  template <class... Arguments>                 \
  inline auto name##_system(Arguments... all) { \
    return name(all...);                        \
  }

#define AUTOTUNE_ATOMIC(name, next)                                                              \
  template <class Value>                                                                         \
  inline Value name(Value* address, typename autotune::host::Same<Value>::type value) {          \
    return autotune::host::update_atomically(address, [=](Value old) -> Value { return next; }); \
  }                                                                                              \
  AUTOTUNE_SCOPES(name)

// clang-format off
AUTOTUNE_ATOMIC(atomicAdd, old + value)
AUTOTUNE_ATOMIC(atomicSub, old - value)
AUTOTUNE_ATOMIC(atomicExch, value)
AUTOTUNE_ATOMIC(atomicMin, value < old ? value : old)
AUTOTUNE_ATOMIC(atomicMax, value > old ? value : old)
AUTOTUNE_ATOMIC(atomicAnd, old & value)
AUTOTUNE_ATOMIC(atomicOr, old | value)
AUTOTUNE_ATOMIC(atomicXor, old ^ value)
AUTOTUNE_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
AUTOTUNE_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)
// clang-format on
#undef AUTOTUNE_ATOMIC

template <class Value>
inline Value atomicCAS(Value* address, typename autotune::host::Same<Value>::type expected,
                       typename autotune::host::Same<Value>::type value) {
  return autotune::host::update_atomically(
      address, [=](Value old) { return old == expected ? value : old; });
}
AUTOTUNE_SCOPES(atomicCAS)
#undef AUTOTUNE_SCOPES
