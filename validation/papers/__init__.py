"""Both papers reproduced. Run as `python -m validation.papers`."""
