"""Paying less for the text that trials send again, with the providers' prompt caches."""
