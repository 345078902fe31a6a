"""From a file's table to feature rows."""
