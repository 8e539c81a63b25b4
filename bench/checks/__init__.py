"""What corpus.py checks."""
