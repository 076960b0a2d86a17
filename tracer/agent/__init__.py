"""The one agent loop, its tools, and `Agent`."""
