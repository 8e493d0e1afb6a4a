"""Dataset annotation: the server side of the Label page."""
