"""What can be seen to have gone wrong."""
