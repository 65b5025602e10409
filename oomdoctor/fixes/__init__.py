"""The catalogue of remedies: when each applies, what it frees, and each framework's name for it."""
