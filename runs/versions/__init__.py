"""Short ids for the tools and the prompt that a run had. Each depends on its own run alone, so it never moves."""
