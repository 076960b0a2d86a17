"""Where a replay's tool results and user turns come from."""
