"""Observations are trees: an array, or dicts and tuples of trees, shaped like the env's space."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from longrein.core import arrays

Tree: TypeAlias = Any


def apply(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Call `function` on the matching leaves of trees. The first tree gives the structure."""
    if isinstance(tree, dict):
        return {key: apply(function, part, *(other[key] for other in others)) for key, part in tree.items()}
    if isinstance(tree, tuple):
        return tuple(apply(function, *parts) for parts in zip(tree, *others, strict=True))
    return function(tree, *others)


def leaves(tree: Tree) -> list[Any]:
    if type(tree) is np.ndarray:
        return [tree]
    if isinstance(tree, dict):
        tree = tuple(tree.values())
    if isinstance(tree, tuple):
        return [leaf for part in tree for leaf in leaves(part)]
    return [tree]


def copy(tree: Tree) -> Tree:
    """Copy each array or tensor of a tree."""
    return tree.copy() if type(tree) is np.ndarray else apply(arrays.copy, tree)


def where(rows: Any, chosen: Tree, others: Tree) -> Tree:
    """Take the rows for which `rows` holds from one tree, and the rest from the other."""
    return apply(
        lambda other, leaf: arrays.where(rows.reshape(-1, *[1] * (leaf.ndim - 1)), leaf, other), others, chosen
    )


def take(tree: Tree, index: Any) -> Tree:
    """Index every array of a tree in the same way, as in `take(batch.observation, (slice(None), 0))`."""
    if isinstance(tree, (dict, tuple)):
        return apply(lambda leaf: leaf[index], tree)
    return tree[index]


def put(tree: Tree, index: Any, values: Tree) -> None:
    """`leaf[index] = value` for every leaf."""
    if isinstance(tree, (dict, tuple)):
        apply(lambda leaf, value: leaf.__setitem__(index, value), tree, values)
    else:
        tree[index] = values


def join(trees: Sequence[Tree]) -> Tree:
    """Concatenate trees of arrays, leaf by leaf."""
    if isinstance(trees[0], dict):
        return {key: join([each[key] for each in trees]) for key in trees[0]}
    if isinstance(trees[0], tuple):
        return tuple(map(join, zip(*trees, strict=True)))
    return arrays.concatenate(trees)


def names(tree: Tree, prefix: str = "") -> list[str]:
    """The dotted path of each leaf."""
    if not isinstance(tree, (dict, tuple)):
        return [prefix]
    parts = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return [name for key, part in parts for name in names(part, f"{prefix}.{key}".lstrip("."))]


def read_only(tree: Tree) -> Tree:
    """Return views of a tree's arrays that cannot be written to. A tensor has no such view, so it is copied."""
    if not isinstance(tree, np.ndarray):
        return apply(read_only, tree) if isinstance(tree, (dict, tuple)) else tree.clone()
    view = tree.view()
    view.setflags(write=False)
    return view
