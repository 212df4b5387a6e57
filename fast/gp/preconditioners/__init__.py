"""Approximate inverses of I + K / noise."""
