"""One module a cause: facts in, a finding with its evidence out."""
