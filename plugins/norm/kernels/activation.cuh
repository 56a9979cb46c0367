// The ACTIVATION and its derivative.
#pragma once

#include <autotune/epilogue/activation.cuh>

#include "elements.cuh"

using activation = Activation<ActivationKind::ACTIVATION, Element>;
