"""Many trials, and what they show."""
