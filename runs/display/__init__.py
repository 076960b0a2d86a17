"""Runs as people read them. Every display starts from here."""
