"""Arithmetic on numpy or CuPy arrays: device choice, GEMM and fused element-wise kernels."""
