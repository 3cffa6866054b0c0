"""One zip archive with all that it takes to inspect and repeat some runs, and nothing about the machine they ran on."""

import json
import os
import re
import sys
import zipfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from longrein.config.overrides import key_of
from longrein.errors import ConfigError
from longrein.release import instructions
from longrein.release.privacy import Leaks
from longrein.status import survey
from longrein.store import files, inputs, migrations, secrets, study_record, user_code
from longrein.store.config_values import flatten, map_text
from longrein.store.directory import RunDirectory

_NOT_OF_THE_EXPERIMENT = ("hydra", "launcher", "logger")
_OF_A_BLANK = ("format_version", "name", "overrides", "import_path", "hydra")
_OF_THE_RECORD = ("format_version", "id", "name", "versions", "at_defaults", "code", "keeps_experience")


def write(root: Path, path: Path, included: Sequence[Path], as_is: bool) -> str:
    """Write the bundle, and describe it. With `as_is`, the user's own files may hold names and paths."""
    statuses = survey.survey(survey.find(root))
    if active := [each for each in statuses if each.is_active or each.state == "unreadable"]:
        raise ConfigError(f"{active[0].directory.path} is {active[0].state}, so it cannot be bundled yet.")
    bundle = _Bundle(root.expanduser().resolve(), [each.directory for each in statuses], included)
    leaks = Leaks(bundle.folders)
    with files.new_folders([path.parent]), files.atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, source in sorted(bundle.contents.items()):
            content = source.read_bytes() if isinstance(source, Path) else source.encode()
            if (leak := leaks.first_in(content)) and not (as_is and name in bundle.users_files):
                advice = (
                    "Take it out, or pass --as-is." if name in bundle.users_files else "Take it out of that run's file."
                )
                raise ConfigError(f"The bundle's {name} would hold {leak}. {advice} Nothing was written.")
            entry = zipfile.ZipInfo(name)  # It has a fixed date, and no owner.
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    own = ", ".join(sorted(name for name in bundle.users_files if not name.startswith("inputs/"))) or "none"
    read = ", ".join(sorted({name.split("/")[1] for name in bundle.contents if name.startswith("inputs/")})) or "none"
    about = f"Wrote {path} ({path.stat().st_size / 1e6:,.1f} MB): {survey.tally(statuses)}."
    return f"{about}\n  Your files  {own}\n  Inputs      {read}"


class _Bundle:
    """The archive's contents by name. Each is a text, or the path of a file."""

    def __init__(self, root: Path, runs: Sequence[RunDirectory], included: Sequence[Path]) -> None:
        self.contents: dict[str, str | Path] = {}
        self.users_files: set[str] = set()
        self.folders = {root, Path.cwd()}
        self._base = root.parent if RunDirectory(root).exists() else root
        self._places = {str(run.path): self._place_of(run.path) for run in runs}  # for each absolute path, its new one
        self._packages, self._variables, self._versions = set[str](), set[str](), list[dict[str, Any]]()
        for path in included:
            self._include(path.expanduser().resolve())
        for run in runs:
            self._add_run(run)
        studies = {study: self._add_study(study) for study in study_record.find(root)}
        searched = {path for study in studies.items() for path in study_record.searched_runs(*study)}
        repeated = dict(self._add_blank(run) for run in runs if run.is_finished() and run.path not in searched)
        records = [f"{self._place_of(study)}/{study_record.NAME}".removeprefix("runs/") for study in studies]
        ours = {
            "repeat.sh": instructions.script(self._moved(repeated), records),
            "README.md": instructions.readme(next(filter(None, self._versions), {}), self._variables),
            "requirements.txt": instructions.requirements(self._versions, self._packages),
        }
        if taken := ours.keys() & self.contents.keys():
            raise ConfigError(f"A bundle has a {min(taken)} of its own. Include yours under another name.")
        self.contents |= ours

    def _include(self, path: Path) -> None:
        if not path.exists():
            raise ConfigError(f"--include takes a file or a folder, and {path} does not exist.")
        inside = path.relative_to(Path.cwd()).as_posix() if path.is_relative_to(Path.cwd()) else None
        self._places[str(path)] = inside or self._new_place(path)
        self._add_files(self._places[str(path)], path)

    def _new_place(self, path: Path) -> str:
        return f"inputs/{sum(place.startswith('inputs/') for place in self._places.values())}_{path.name}"

    def _add_files(self, name: str, source: Path) -> None:
        inside = [each for each in source.rglob("*") if each.is_file()] if source.is_dir() else []
        for file in inside or [source]:
            relative = file.relative_to(source)
            if file.is_file() and not any(part.startswith((".", "__pycache__")) for part in relative.parts):
                self._add_users_file((name / relative).as_posix(), file)

    def _place_of(self, path: Path) -> str:
        inside = path.relative_to(self._base) if path.is_relative_to(self._base) else path.name  # It may be a link.
        return Path("runs", inside).as_posix()

    def _add_users_file(self, name: str, source: Path) -> None:
        known = self.contents.setdefault(name, source)
        if not isinstance(known, Path) or known.read_bytes() != source.read_bytes():
            raise ConfigError(f"The bundle would have two different files named {name}. Bundle the runs separately.")
        self.users_files.add(name)

    def _add_run(self, run: RunDirectory) -> None:
        folder, record, config = self._places[str(run.path)], run.record(), run.config()
        self.folders |= {*map(Path, run.import_path())}
        self._add_code(run)
        self._versions.append(record.get("versions", {}))
        config["logger"], config["groups"]["logger"] = {"_target_": "longrein.loggers.Logger"}, "none"
        self._add_inputs(run, config)
        self._variables |= {
            *secrets.REFERENCE.findall(str(config)),
            *((record.get("hydra") or {}).get("job", {}).get("env_set", ())),
        }
        kept = {key: record[key] for key in _OF_THE_RECORD if key in record}
        if "forks" in record:  # A parent is known by its id, and its path could name private folders.
            kept["forks"] = [{key: fork[key] for key in fork if key != "parent"} for fork in record["forks"]]
        kept |= {"overrides": self._overrides(record["overrides"]), "import_path": [], "hydra": None}
        self.contents[f"{folder}/config.yaml"] = _as_yaml(self._moved(config))
        self.contents[f"{folder}/run.json"] = files.to_json(self._moved(kept), indent=2)
        if summary := run.summary():  # An error's text may quote anything.
            summary["error"] = summary.get("error") and "It failed."
            self.contents[f"{folder}/summary.json"] = files.to_json(self._moved(summary), indent=2)
        self._add_existing(folder, [run.metrics_file, run.policy_file, run.best_policy_file])

    def _add_blank(self, run: RunDirectory) -> tuple[str, Sequence[Any]]:
        """Add an untrained copy of a run, from which `repeat.sh` starts. Return its name and its forks."""
        folder = self._places[str(run.path)]
        name, record = folder.removeprefix("runs/"), json.loads(str(self.contents[f"{folder}/run.json"]))
        forks, blank = record.pop("forks", ()), {key: record[key] for key in _OF_A_BLANK if key in record}
        start = f"start/{instructions.first_folder(name, forks)}"
        config = yaml.safe_load(str(self.contents[f"{folder}/config.yaml"]))
        if config["checkpoint"].get("pause_at"):
            config["checkpoint"]["pause_at"] = None
        self.contents[f"{start}/config.yaml"] = _as_yaml(config)
        self.contents[f"{start}/run.json"] = files.to_json(blank | {"id": f"{record['id']}-again"}, indent=2)
        return name, forks

    def _add_existing(self, folder: str, paths: Sequence[Path]) -> None:
        self.contents |= {f"{folder}/{path.name}": path for path in paths if path.exists()}

    def _add_code(self, run: RunDirectory) -> None:
        if edits := run.edits():
            raise ConfigError(
                f"{', '.join(edits)} changed after {run.path} was trained, so a bundle would not repeat it. Undo the "
                "edit, or run it again with: longrein resume DIR --stale"
            )
        code = run.record().get("code", {})
        if user_code.SESSION in code:
            raise ConfigError(f"{run.path} used code from a script or a notebook. Move that into a module of its own.")
        for name in (name for name in code if not name.startswith("$")):
            paths = (Path(folder, name) for folder in (*run.import_path(), *sys.path))
            if not (source := next(filter(Path.exists, paths), None)):
                raise ConfigError(f"{run.path} used {name}, which is not found. Run this where that can be imported.")
            if not user_code.is_user_file(str(source)):
                self._packages.add(name.partition("/")[0].removesuffix(".py"))
            elif source.is_file():
                self._add_users_file(name, source)
                self._packages |= {each.partition(".")[0] for each in user_code.imports(source.read_bytes(), name)}
        targets = [section["_target_"] for _, section in migrations.components(run.config())]
        self._packages |= {re.split(r"[.:]", each)[0] for each in targets}

    def _add_inputs(self, run: RunDirectory, config: dict[str, Any]) -> None:
        """Add the datasets and the other runs that a run reads. Any other path must have been included."""
        if (states := inputs.states(config)) != run.record().get("inputs", states):
            raise ConfigError(
                f"{' or '.join(inputs.runs(config)) or 'A run'} has changed since {run.path} read it, so a bundle "
                "would not repeat that. Train it again, or leave it out."
            )
        for path in inputs.paths(config):
            is_new, other = path not in self._places, RunDirectory(path)
            folder = self._places.setdefault(path, self._new_place(Path(path)))
            if other.exists():
                if is_new:
                    self._add_run(other)
                self._add_existing(folder, [other.checkpoint_file, *other.path.glob("checkpoint.*.rank*.pt")])
            elif is_new:
                self._add_files(folder, Path(path))
        for key, value in flatten(self._moved(config)).items():
            for text in value if isinstance(value, list) else [value]:
                if re.fullmatch(r"/[^\0]{1,255}", str(text)) and Path(text).exists():
                    raise ConfigError(f"{key} of {run.path} is an absolute path. To pack it, add: --include {text}")

    def _add_study(self, root: Path) -> study_record.StudyRecord:
        record = study_record.StudyRecord.read(root)
        overrides = self._overrides(record.command["overrides"])
        record.command = {"overrides": overrides, "config_dirs": [], "config_name": "config", "cwd": ".", "root": "."}
        record.study_name, record.written = None, {}
        for trial in record.trials:
            trial.error = trial.error and "It failed."
        content = self._moved({"format_version": files.FORMAT_VERSION, **asdict(record)})
        self.contents[f"{self._place_of(root)}/{study_record.NAME}"] = files.to_json(content, indent=1)
        return record

    def _overrides(self, overrides: Sequence[str]) -> list[str]:
        return [item for item in overrides if not key_of(item).startswith(_NOT_OF_THE_EXPERIMENT)]

    def _moved(self, values: Any) -> Any:
        """Replace each absolute path in `values` that has been bundled by its path inside the bundle."""

        def moved(text: str) -> str:
            if os.sep in text:
                for old in sorted(self._places, key=len, reverse=True):
                    text = re.sub(rf"{re.escape(old)}(?![\w-])", self._places[old].replace("\\", r"\\"), text)
            return text

        return map_text(moved, values)


def _as_yaml(config: Any) -> str:
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
