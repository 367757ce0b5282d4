"""Numba kernels: arrays in, arrays out. They know nothing of MPI or files."""
