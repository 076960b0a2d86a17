"""Applying checks to stored runs as they are, and labelling them."""
