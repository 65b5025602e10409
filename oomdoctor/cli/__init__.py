"""Thin commands over the other packages, one module each."""
