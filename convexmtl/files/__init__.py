"""Everything that touches the disk: tables, model files, and the atomic write under both."""
