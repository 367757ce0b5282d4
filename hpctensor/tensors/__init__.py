"""Distributed tensors and factors, with the operations that solvers need."""
