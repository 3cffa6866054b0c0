"""The vocabulary that all components share, and the pure maths."""
