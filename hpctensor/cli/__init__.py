"""The command line: parse, call the API, print. It imports nothing heavy until a command runs."""
