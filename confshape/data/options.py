"""What a user says about how to read their files."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Options:
    # The column, or the array of an NPZ file, that holds the classes.
    label: str | None = None
    # The column or array that names a sample's writer or patient. For images: `folder`, or a pattern.
    group: str | None = None
    ignore: tuple[str, ...] = ()
    # Columns that hold categories, whatever they look like.
    categorical: tuple[str, ...] = ()
    # "." or ",": the decimal mark, where a file's own numbers leave it open.
    decimal: str | None = None
    # The value of a full pixel in arrays and tables.
    pixel_max: float | None = None

    def __post_init__(self) -> None:
        # Lists, as read from JSON or a sweep file, must compare like tuples.
        object.__setattr__(self, "ignore", tuple(self.ignore))
        object.__setattr__(self, "categorical", tuple(self.categorical))

    def to_json(self) -> dict[str, Any]:
        """Return the stored record. Its keys are frozen."""
        return {
            "label": self.label,
            "group": self.group,
            "ignore": self.ignore,
            "categorical": self.categorical,
            "decimal": self.decimal,
            "pixel_max": self.pixel_max,
        }

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Options":
        """Invert `to_json`."""
        return cls(
            label=record["label"],
            group=record["group"],
            ignore=record["ignore"],
            categorical=record["categorical"],
            decimal=record["decimal"],
            pixel_max=record["pixel_max"],
        )
