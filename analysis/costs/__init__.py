"""Where the tokens and the money go."""
