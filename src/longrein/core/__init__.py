"""The types that all components share, and pure functions for returns, schedules and statistics."""
