"""Composing a config with Hydra."""
