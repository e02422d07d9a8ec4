"""Background loops that every dispatcher runs. Each pass is atomic, so none needs a leader."""
