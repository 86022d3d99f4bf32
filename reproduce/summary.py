"""One page: every claim with its verdict, and then the tables behind them."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from cervai import __version__
from cervai.files import write_text
from cervai.reporting.tables import markdown_table, markdown_text
from reproduce.plan import Planner
from reproduce.table import Table
from reproduce.verdicts import LEVEL, NOT_RUN
from reproduce.writing import Section

HOW_TO_READ = f"""\
Brackets hold 95% intervals over the test groups. They do not cover training with another seed,
unless a table says so or its differences come from several seeds. A difference is the first row
minus the second. It is supported or contradicted where its p, after Holm's correction within the
claim, is under {LEVEL}. No detectable difference does not show that there is none.

"Minutes" and "CPU minutes" leave out stages that were reused, and any work before an interruption.
"Epochs' minutes" is the time that all of the run's networks took to train.
"""


def write_summary(
    tables: Mapping[str, Table], sections: Mapping[str, Section], planner: Planner
) -> Path:
    claims = pd.DataFrame(
        {
            "Table": name,
            "Claim": claim.statement,
            "Verdict": sections[name].verdicts[claim.name] if name in sections else NOT_RUN,
        }
        for name, table in tables.items()
        for claim in table.claims
    )
    flags = "".join(f" --{key} {value}" for key, value in planner.extra.items())
    made = f"By cervai {__version__}, with --config {planner.config}{flags}"
    parts = [f"# The papers' claims\n\n{markdown_text(made)}\n\n"]
    parts.append(f"{markdown_table(claims)}\n{HOW_TO_READ}\n")
    parts += [sections[name].markdown for name in tables if name in sections]
    write_text(path := planner.out / "summary.md", "".join(parts))
    return path
