"""Weights that were trained in PyTorch."""
