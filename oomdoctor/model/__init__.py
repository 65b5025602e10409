"""The nouns that the other packages share. Import each from its module: the handler may load only `bundle`."""
