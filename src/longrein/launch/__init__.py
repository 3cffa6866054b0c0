"""Sweeps, which turn one command into many runs with fixed configs, and the launchers that execute the runs."""
