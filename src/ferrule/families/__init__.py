"""One file for each family of models: how to read its config.json, what its weights are called, what it computes."""
