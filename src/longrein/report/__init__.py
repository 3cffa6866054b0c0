"""Figures and tables of the runs' results, with confidence intervals."""
