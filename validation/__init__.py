"""The papers reproduced, and the benchmarks. Not part of the installed package."""
