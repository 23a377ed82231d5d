"""Finding the manifests of format 1 in a results directory."""

from pathlib import Path

from dynaplan.experiments.storage.files import read_json
from dynaplan.experiments.storage.manifest import MANIFEST_FILE_NAME, Manifest, read_manifest


def read_format_1_manifests(directory: Path) -> list[Manifest]:
    """Return the current and the earlier manifests in `directory` that have format 1, the newest first."""
    paths = [directory / MANIFEST_FILE_NAME, *sorted(directory.glob("earlier/[0-9]*.json"), reverse=True)]
    manifests = [read_manifest(path) for path in paths if is_format_1_manifest(path)]
    return [manifest for manifest in manifests if manifest]


def is_format_1_manifest(path: Path) -> bool:
    contents = read_json(path) if path.is_file() else None
    return isinstance(contents, dict) and contents.get("format") == 1 and "variants" in contents
