"""The audit's page."""

from pathlib import Path
from typing import Any

import pandas as pd

from cervai.data.audit import findings
from cervai.data.table import SampleTable
from cervai.imaging.reading import read_image
from cervai.reporting.examples import Example, thumbnail
from cervai.reporting.pages import write_page

MOST_SHOWN = 60
COPIES_SHOWN = 8


def write_audit_page(folder: Path, audit: dict[str, Any], table: SampleTable) -> None:
    def picture(image: str) -> list[str]:
        return [thumbnail(read_image(table.root / image))]

    def caption(each: dict[str, Any]) -> str:
        facts = each["labels"] | {"group": each["group"]}
        return ", ".join(f"{name} {value}" for name, value in facts.items())

    def gallery(images: list[dict[str, Any]]) -> list[Example]:
        return [Example(e["image"], caption(e), picture(e["image"])) for e in images[:COPIES_SHOWN]]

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
            Example(row["image"], row["label"], [thumbnail(image)])
            for row, image in zip(firsts.rows.to_dict("records"), firsts.images(), strict=True)
        ],
        conflicts=[
            gallery(conflict["images"]) for conflict in audit["label_conflicts"][:MOST_SHOWN]
        ],
        copies=[(each["identical"], gallery(each["images"])) for each in sets[:MOST_SHOWN]],
        masks=[
            Example(p["image"], p["message"], picture(p["image"]) if p["image"] in readable else [])
            for p in audit["mask_problems"][:MOST_SHOWN]
        ],
    )
