"""Finding a run's modules and data again after its project was moved or copied."""

import os
from pathlib import Path
from typing import Any

from longrein.store.config_values import map_text


def import_path(run: Path, record: dict[str, Any]) -> list[str]:
    """Return the current locations of the folders in the record's `import_path`. The first is the project folder."""
    if not (folders := record["import_path"]):
        return []
    project, location = Path(folders[0]), Path(record.get("location") or run)

    def under(root: Path) -> list[str]:
        paths = map(Path, folders)
        return [str(root / each.relative_to(project) if each.is_relative_to(project) else each) for each in paths]

    def hold_the_code(candidates: list[str]) -> bool:
        return any(Path(folder, name).is_file() for folder in candidates for name in record.get("code") or ["run.py"])

    inside = location.relative_to(project).parts if location.is_relative_to(project) else ()
    if inside and run.parts[-len(inside) :] == inside:
        moved = under(run.parents[len(inside) - 1])
        if hold_the_code(moved) or not project.is_dir():
            return moved
    if project.is_dir():
        return folders
    return next(filter(hold_the_code, map(under, [*run.parents, Path.cwd()])), under(Path.cwd()))


def follow_paths(config: dict[str, Any], run: Path, record: dict[str, Any]) -> dict[str, Any]:
    """Update each path in the config, such as a dataset's, that is gone but exists in the project's new location."""
    project = "".join(record["import_path"][:1])

    def followed(text: str) -> str:
        if not project or not text.startswith(project + os.sep) or Path(text).exists():
            return text
        moved = import_path(run, record)[0] + text.removeprefix(project)
        return moved if Path(moved).exists() else text

    return map_text(followed, config)
