"""Solvers. Each is a state and a step; the driver does the rest."""
