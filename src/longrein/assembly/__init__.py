"""Checking a composed config, and building an experiment's components from it."""
