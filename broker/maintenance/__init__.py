"""Background loops that every dispatcher runs: timers, lapsed leases and retention."""
