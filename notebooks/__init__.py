"""The notebooks, which `runback notebooks` copies."""
