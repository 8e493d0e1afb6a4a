"""Training in a subprocess: the server side of the Train page."""
