"""Packing runs for publication."""
