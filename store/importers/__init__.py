"""Other tools' files in, and runs out."""
