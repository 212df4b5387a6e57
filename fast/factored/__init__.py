"""The method that never builds W: low-rank factors for each latent component, and a sparse G."""
