"""Ground truth for people who write their own solver."""
