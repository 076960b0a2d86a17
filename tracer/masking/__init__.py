"""Keeping secrets out of the store and spans, and people's data out of spans."""
