"""Files, a module a format, read and written in parallel as plain arrays."""
