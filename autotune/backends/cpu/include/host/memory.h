// Loads and stores with cache hints, which mean nothing here.
#pragma once

#define AUTOTUNE_LOAD(name)                 \
  template <class Value>                    \
  inline Value name(const Value* address) { \
    return *address;                        \
  }
#define AUTOTUNE_STORE(name)                                                           \
  template <class Value>                                                               \
  inline void name(Value* address, typename autotune::host::Same<Value>::type value) { \
    *address = value;                                                                  \
  }

// clang-format off
AUTOTUNE_LOAD(__ldg) AUTOTUNE_LOAD(__ldca) AUTOTUNE_LOAD(__ldcg)
AUTOTUNE_LOAD(__ldcs) AUTOTUNE_LOAD(__ldcv) AUTOTUNE_LOAD(__ldlu)
AUTOTUNE_STORE(__stwb) AUTOTUNE_STORE(__stcg) AUTOTUNE_STORE(__stcs) AUTOTUNE_STORE(__stwt)
// clang-format on
#undef AUTOTUNE_LOAD
#undef AUTOTUNE_STORE
