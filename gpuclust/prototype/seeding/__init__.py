"""Starting centres, and starting memberships."""
