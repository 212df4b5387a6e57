"""A Gaussian model of a table's columns, and for each column a Gaussian process over the rows."""
