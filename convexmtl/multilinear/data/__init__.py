"""From a table to encoded rows."""
