"""From a composed config to components: the one check, and building."""
