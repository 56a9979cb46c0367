// The channel counts, for kernels that have them compiled in.
#pragma once

constexpr int groups = GROUPS;
constexpr int in_channels = IN_CHANNELS, group_inputs = in_channels / groups;
constexpr int out_channels = OUT_CHANNELS, group_outputs = out_channels / groups;
constexpr int input_pitch = INPUT_PITCH;  // from pixel to pixel, since the input may be a slice
