"""Warp-specialised GEMMs on `wgmma` and the TMA. Configs call them `hopper`."""
