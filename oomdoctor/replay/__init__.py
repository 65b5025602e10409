"""A model of PyTorch's caching allocator, and what-if questions put to it."""
