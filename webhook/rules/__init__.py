"""What each policy kind decides."""
