"""`ferrule tune`: from labelled examples to a folder that `extract` runs."""
