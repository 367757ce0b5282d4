"""Processes and threads: launch, partitions, row exchange and failing together."""
