"""Choosing the norm and alpha by cross-validation."""
