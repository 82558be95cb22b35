"""Benchmarks: each runs the product beside a peer and prints the ratio."""
