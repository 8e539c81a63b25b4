"""Benchmarks that need a GPU. Each is a script that runs on its own."""
