"""Text to ids and back: one interface, and a file for each kind."""
