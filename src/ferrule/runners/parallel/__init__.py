"""Tensor parallelism: one model over several processes, each with a share of every layer."""
