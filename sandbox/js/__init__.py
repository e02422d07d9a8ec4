"""JavaScript guests, on QuickJS. The globals that they see are in scripts/."""
