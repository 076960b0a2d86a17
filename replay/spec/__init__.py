"""What to try, as data."""
