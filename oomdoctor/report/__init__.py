"""A diagnosis as terminal text, Markdown or HTML."""
