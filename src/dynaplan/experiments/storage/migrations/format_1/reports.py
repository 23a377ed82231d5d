"""The report files of format 1."""

from contextlib import suppress

from dynaplan.experiments.storage.manifest import MANIFEST_FILE_NAME
from dynaplan.experiments.storage.migrations.format_1.manifests import is_format_1_manifest
from dynaplan.experiments.storage.output_directory import REGISTRY_FILE_NAME, OutputDirectory

_FIGURE_NAMES = (
    "curves greedy lengths total-reward scores goals sensitivity world schedule options subgoals option-discounts "
    "option-rewards option-rollouts model-errors values visits trajectories"
)
_TABLE_NAMES = "summary claims failures differences option-quality model-errors exact-planning"
REPORT_FILES = [
    "report.html",
    *(f"figures/{name}.{suffix}" for name in _FIGURE_NAMES.split() for suffix in ("png", "pdf")),
    *(f"tables/{name}.{suffix}" for name in _TABLE_NAMES.split() for suffix in ("csv", "tex")),
]
"""The files of a report in format 1, which had no registry of outputs."""


def register_format_1_reports(outputs: OutputDirectory) -> None:
    """Register the manifest and the report files with `outputs`, if its directory has format 1 and no registry."""
    if not (outputs.directory / REGISTRY_FILE_NAME).exists() and is_format_1_manifest(
        outputs.directory / MANIFEST_FILE_NAME
    ):
        with suppress(OSError):  # no file can be replaced in a read-only directory
            outputs.register_files([MANIFEST_FILE_NAME, *REPORT_FILES])
