"""The steps from a file to its records: unpack, decode, tell the layout, pick the fields."""
