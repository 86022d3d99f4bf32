"""The audit's page."""

from pathlib import Path
from typing import Any

import pandas as pd

from cervai.data.audit import findings
from cervai.data.table import SampleTable
from cervai.imaging.reading import read_image
from cervai.reporting.examples import Example, row_thumbnail, thumbnail
from cervai.reporting.outlines import given_outlines
from cervai.reporting.rendering import write_page

MOST_SHOWN = 60
COPIES_SHOWN = 8
MASKS_SHOWN = 18


def write_audit_page(folder: Path, audit: dict[str, Any], table: SampleTable) -> None:
    def picture(image: str) -> list[str]:
        return [thumbnail(read_image(table.root / image))]

    def caption(each: dict[str, Any]) -> str:
        facts = each["labels"] | {"group": each["group"]}
        return ", ".join(f"{name} {value}" for name, value in facts.items())

    def gallery(images: list[dict[str, Any]]) -> list[Example]:
        return [Example(e["image"], caption(e), picture(e["image"])) for e in images[:COPIES_SHOWN]]

    def problems(key: str) -> list[Example]:
        return [
            Example(p["image"], p["message"], picture(p["image"]) if p["image"] in readable else [])
            for p in audit[key][:MOST_SHOWN]
        ]

    sets = audit["duplicates"]
    readable = set(table.rows["image"])
    firsts = table.with_rows(table.rows.drop_duplicates("label").head(MOST_SHOWN))
    write_page(
        "audit.html",
        folder,
        audit=audit,
        synthetic=audit["synthetic"],
        findings=findings(audit),
        most=MOST_SHOWN,
        group_sizes=pd.Series(audit["groups"]).sort_values(ascending=False, kind="stable"),
        specimens=[
            Example(row["image"], row["label"], [row_thumbnail(firsts, index, image)])
            for (index, row), image in zip(firsts.rows.iterrows(), firsts.images(), strict=True)
        ],
        conflicts=[
            gallery(conflict["images"]) for conflict in audit["label_conflicts"][:MOST_SHOWN]
        ],
        copies=[(each["identical"], gallery(each["images"])) for each in sets[:MOST_SHOWN]],
        outlines=given_outlines(table) if "outline" in table.rows else [],
        faults=problems("faults"),
        masks=_outlined_masks(table) if audit["mask_values"] else [],
        mask_problems=problems("mask_problems"),
    )


def _outlined_masks(table: SampleTable) -> list[Example]:
    """Some of each class, evenly spread over those whose masks could be read."""
    rows = table.rows.dropna(subset="mask_digest").sort_values("label", kind="stable")
    classes = rows.groupby("label")
    each = max(1, MASKS_SHOWN // classes.ngroups)
    step = (classes["label"].transform("size") / each).clip(lower=1)
    shown = table.with_rows(rows[classes.cumcount() % step < 1].head(MOST_SHOWN))
    return [
        Example(row["mask"], row["label"], [row_thumbnail(shown, index, *pair)])
        for (index, row), pair in zip(shown.rows.iterrows(), shown.images_and_masks(), strict=True)
    ]
