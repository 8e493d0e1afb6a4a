"""The `lookonce` command. Results go to stdout. Progress, status messages and errors go to stderr."""
