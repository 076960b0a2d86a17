"""Recorded replies, served to the user's own program."""
