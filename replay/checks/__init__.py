"""What tells a pass from a failure."""
