"""Sweeps: from one command to many frozen runs, and the launchers that work through them."""
