"""Token shards, and which sample goes where."""
