"""One trial: the agent loop, steered by a recording."""
