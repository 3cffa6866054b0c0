"""Hooks: they see, and may change, each step before it is stored."""

from longrein.hooks.base import Hook, Hooks

__all__ = ["Hook", "Hooks"]
