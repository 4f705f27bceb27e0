"""Fused Triton kernels that train and score a stack on a GPU. Only `geometry` imports without Triton."""
