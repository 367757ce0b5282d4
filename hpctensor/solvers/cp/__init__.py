"""The CP family."""
