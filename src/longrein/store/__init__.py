"""Everything on disk: safe writing, a run's directory, format versions and their migrations."""
