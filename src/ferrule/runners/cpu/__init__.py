"""The default runner: native kernels, and no PyTorch."""
