"""The bounded data behind a report's pictures and the store's tables."""
