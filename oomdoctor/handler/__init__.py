"""Gathers evidence inside the training process. Uses torch and the standard library only."""
