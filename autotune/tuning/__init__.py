"""From problems to stored winners. `scheduler` hands out problems, and `tuner` tunes one."""
