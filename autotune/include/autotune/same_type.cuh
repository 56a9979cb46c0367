// Stands in for <type_traits>, which takes longer to compile than most kernels.
#pragma once

namespace autotune {

template <class Left, class Right>
constexpr bool is_same_type = false;
template <class Both>
constexpr bool is_same_type<Both, Both> = true;

}  // namespace autotune
