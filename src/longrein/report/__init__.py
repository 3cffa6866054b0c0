"""From runs to figures and tables with honest intervals."""
