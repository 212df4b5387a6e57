"""Filling the holes of an array or a table. `filling` tries the models of `arrays` and `tables` on held-out entries."""
