// A plugin's own header, with dynamic shared memory at file scope.
#pragma once

extern __shared__ float outside[];

namespace detail {
extern __shared__ __align__(16) unsigned char bytes[];
}

template <class Value>
__device__ Value* shared_as() {
  extern __shared__ __align__(sizeof(double)) unsigned char raw[];
  return reinterpret_cast<Value*>(raw);
}
