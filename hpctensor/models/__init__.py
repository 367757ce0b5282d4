"""Fitted models: evaluate, normalise, save and convert."""
