"""The base class of all settings, with normalized keys, strict values and readable error messages."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, get_args, get_origin

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from dynaplan.core.errors import InputError, format_suggestion

MAX_FILE_BYTES = 20_000_000
MAX_STEPS = 10**12

PositiveInt = Annotated[int, Field(ge=1, le=MAX_STEPS)]
NonNegativeInt = Annotated[int, Field(ge=0, le=MAX_STEPS)]
Probability = Annotated[float, Field(ge=0, le=1)]
PositiveFraction = Annotated[float, Field(gt=0, le=1)]
PositiveFloat = Annotated[float, Field(gt=0)]
BatchSize = Annotated[int, Field(ge=4, le=65_536)]
LayerSizes = Annotated[list[Annotated[int, Field(ge=1, le=4096)]], Field(max_length=16)]

OMIT_DEFAULT = "omit-default"
"""`Annotated` metadata for a new setting whose default keeps the earlier behaviour. At its default the setting is left
out of run keys and stored tables, so that existing results keep their keys."""


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    removed_fields: ClassVar[Mapping[str, str]] = {}
    """The fields of earlier versions, each with a message that gives the reason and the replacement."""

    @model_validator(mode="before")
    @classmethod
    def _normalize_input(cls, data: Any) -> Any:
        """Normalize keys and literal values. In each error, `validate_settings` moves "[key]" into the key path."""
        if not isinstance(data, Mapping):
            return data
        normalized = {}
        for raw_key, value in data.items():
            key = normalize_key(raw_key)
            field = cls.model_fields.get(key)
            if field is None and cls.model_config["extra"] == "allow":
                key = raw_key
            elif key in cls.removed_fields:
                raise ValueError(f"[{raw_key}] is no longer a setting. {cls.removed_fields[key]}")
            elif field is None:
                raise ValueError(f"[{raw_key}] is not a setting. {format_suggestion(key, cls.model_fields)}")
            elif isinstance(value, bool) and bool not in (field.annotation, *get_args(field.annotation)):
                raise ValueError(
                    f"[{raw_key}] cannot be {str(value).lower()}. {' '.join(str(field.description).split())}"
                )
            elif isinstance(value, str) and (choices := get_literal_choices(field.annotation)):
                value = value.strip().lower().replace("_", "-")
                if value not in choices:
                    raise ValueError(f"[{raw_key}] cannot be '{value}'. {format_suggestion(value, choices)}")
            if key in normalized:
                raise ValueError(f"[{raw_key}] is given twice, spelt two ways. Keep one.")
            normalized[key] = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        return normalized


def normalize_key(key: Any) -> str:
    return str(key).strip().lower().replace("-", "_")


def validate_settings[Schema: Settings](schema: type[Schema], data: Any, key_path: str = "") -> Schema:
    """Return `data` as an instance of `schema`, or raise an `InputError` that names the key below `key_path`."""
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        first_error = error.errors()[0]
        # Pydantic adds the names of a union's members, such as "list[float]", to the path.
        path = [key_path, *(str(component) for component in first_error["loc"] if "[" not in str(component))]
        message = first_error["msg"].removeprefix("Value error, ")
        if message.startswith("["):
            key, message = message[1:].split("] ", 1)
            path.append(key)
        elif first_error["type"] == "missing":
            message = "is missing. Add it."
        elif first_error["type"] != "value_error":
            message = f"cannot be {first_error['input']!r:.80}: {message[0].lower()}{message[1:]}."
        raise InputError(f"{'.'.join(filter(None, path))} {message}".strip()) from None


def read_text(path: Path) -> str:
    """Read the UTF-8 file at `path`, with any line endings and an optional byte-order mark, or raise `InputError`."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 10**6} MB.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None


def get_literal_choices(annotation: Any) -> list[str]:
    """Return the values of all `Literal` types nested in `annotation`."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for argument in get_args(annotation) for choice in get_literal_choices(argument)]
