"""The base of every group of settings. Values may arrive as text, from YAML or a command line."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, field_validator

NULLS = ("", "null", "~")


def _split_commas(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return () if value.lower() == "none" else tuple(part.strip() for part in value.split(","))


Names = Annotated[tuple[str, ...], BeforeValidator(_split_commas)]


class Options(BaseModel):
    """The text below a field is its help on the command line."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _read_null(cls, value: Any) -> Any:
        return None if isinstance(value, str) and value in NULLS else value
