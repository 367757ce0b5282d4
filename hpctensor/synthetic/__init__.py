"""Synthetic tensors with a known truth. The same seed gives the same on any processes."""
