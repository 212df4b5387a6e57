"""ADMM: the method for every norm and loss, while W fits in memory."""
