"""From overrides to a checked config, and from that to components. Hydra is confined to this package and
to `launch`."""
