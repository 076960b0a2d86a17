"""Turning a program's model calls into runs."""
