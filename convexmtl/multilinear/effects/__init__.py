"""The mixed model beside the tensor: which terms it has, on which link, and their ridges by REML."""
