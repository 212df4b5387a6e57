"""Linear algebra that more than one solver uses."""
