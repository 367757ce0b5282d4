"""Tables and logs, turned into labelled entries."""
