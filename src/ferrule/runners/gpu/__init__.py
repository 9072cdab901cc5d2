"""The families' operations on a GPU: PyTorch's matmuls and our own Triton kernels. It needs the extra `gpu`."""
