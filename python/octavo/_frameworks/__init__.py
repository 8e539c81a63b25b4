"""Models that only their own framework can load. None is imported until a model needs it."""
