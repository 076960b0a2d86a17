"""The providers' prompt caches: which models have one, what a cached prefix depends on, and where its marks go."""
