"""The requests that a replay sends, and where they go."""
