"""What each kind of guest may ask for."""
