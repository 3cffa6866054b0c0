"""Tracing, Inductor, CUDA graphs and fused kernels: the only package that touches PyTorch's private API."""
