"""kernel="auto": a sum of Kronecker products, weighted by the evidence and then by held-out error."""
