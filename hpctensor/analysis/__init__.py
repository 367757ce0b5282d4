"""Reading fitted models."""
