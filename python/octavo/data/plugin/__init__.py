"""DALI's iterators for PyTorch and TensorFlow, made of `to_torch` and `to_tf`."""
