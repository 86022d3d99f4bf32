"""Which clues to join: the coarsest grouping that leaves a split, and never a patient parted."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import scipy

from cervai.data.grouping.clues import FEW, OWN_LABEL, Clue, Kind, Place, spans
from cervai.data.grouping.numbering import counts, numbers_cells
from cervai.errors import InputError

FEWEST_GROUPS = 3
AMPLE_GROUPS = 5  # What a batch must leave, to be worth the finer groups that it swallows.
_PEOPLE = (Kind.PATIENT, Kind.CASE)
_VISITS = "visit|day|week|round"  # Numbered afresh for each patient, so they hold no one whole.
_CERTAIN = (Kind.GIVEN, Kind.COPY)


def joined(groups: pd.Series, ids: pd.Series) -> pd.Series:
    """Numbered groups, merged where their rows share an id. Rows may lack one."""
    ours = groups.loc[ids.index]
    anchors = ours.groupby(ids).transform("first")
    size = int(groups.max()) + 1
    links = scipy.sparse.coo_array((np.ones(len(ids)), (ours, anchors)), shape=(size, size))
    return pd.Series(
        scipy.sparse.csgraph.connected_components(links, directed=False)[1][groups],
        index=groups.index,
    )


def _crosses(one: Clue, other: Clue) -> bool:
    """Neither lies within the other, as when `slideA` comes again under each patient."""
    return spans(one.ids, other.ids) and spans(other.ids, one.ids)


@dataclass
class Choice:
    """`groups` numbers the groups that the clues `taken` so far make of `rows`."""

    rows: pd.DataFrame
    clues: Sequence[Clue]
    groups: pd.Series
    taken: list[Clue] = field(default_factory=list)
    passed_over: list[Clue] = field(default_factory=list)

    def weigh(self, clue: Clue) -> None:
        merged = joined(self.groups, self._with_namesakes(clue))
        if self._belongs(clue, merged):
            self.groups = merged
            self.taken.append(clue)
        elif clue.kind in (Kind.CASE, Kind.SLIDE):
            self._take_where_alone(clue)
        elif not (clue.counter or self._patients()) and merged.nunique() < self.groups.nunique():
            self.passed_over.append(clue)

    def _with_namesakes(self, clue: Clue) -> pd.Series:
        """One id may stand at different depths in different paths."""
        if clue.place is Place.COLUMN or (clue.counter and clue.kind is not Kind.PATIENT):
            return clue.ids
        alike = [c.ids for c in self.taken if c.kind is clue.kind and c.place is not Place.COLUMN]
        others = [ids.drop(clue.ids.index, errors="ignore") for ids in alike]
        ids = pd.concat([clue.ids, *others])
        return ids[~ids.index.duplicated()]

    def _take_where_alone(self, clue: Clue) -> None:
        """Slides that start again under each patient still hold for rows without a patient."""
        alone = clue.spelled
        for wider in self.taken:
            if wider.kind is not Kind.COPY:
                alone = alone.drop(wider.spelled.index, errors="ignore")
        if len(alone):
            rest = Clue(clue.key, clue.phrase, clue.kind, clue.place, alone)
            self.groups = joined(self.groups, rest.ids)
            self.taken.append(rest)

    def _belongs(self, clue: Clue, merged: pd.Series) -> bool:
        if clue.kind in _CERTAIN:
            return True
        if clue.kind in (Kind.PATIENT, Kind.CASE, Kind.SLIDE):
            return not self._starts_again(clue, merged)
        if clue.kind is Kind.GROUP:
            return not (self._costs_the_split(merged) and self._is_study_arm(clue))
        patients = self._patients()
        if any(c.place is Place.COLUMN for c in patients) or self._repeats_the_class(clue):
            return False
        if clue.kind is Kind.UNCLEAR:
            if merged.nunique() < self.groups.nunique() and clue.count > FEW:
                raise InputError(
                    f"Does {clue} tell who a sample came from? If so, give --data.group_column "
                    f"'{clue.key}'. If not, give --data.group_ignore '{clue.key}'."
                )
            return False
        if clue.kind is Kind.UNNAMED and not patients:
            return not self._costs_the_split(merged) or self._may_be_patients(clue)
        if numbers_cells(clue) and clue.count > FEW and not patients:
            self._ask_about_numbers_after(clue)
        return self._can_afford(clue, merged)

    def _ask_about_numbers_after(self, cells: Clue) -> None:
        """`cell3_7` may be the third cell of patient 7, or the seventh picture of cell 3."""
        for other in self.taken:
            follows = other.kind is Kind.UNNAMED and other.depth > cells.depth
            if follows and counts(other.spelled) and _crosses(cells, other):
                raise _either(other, cells)

    def _can_afford(self, clue: Clue, merged: pd.Series) -> bool:
        """Whether to take a clue that is wider or narrower than a patient."""
        if clue.counter and clue.spelled.str.match(_VISITS).all():
            return False
        fewest = AMPLE_GROUPS if self._told_apart() else FEWEST_GROUPS
        if self._spoils(merged, fewest) or merged.nunique() < fewest:
            return False
        # A batch may lie on both sides of a given split. A field may not.
        return not self._leaks(merged) or (clue.kind is Kind.FIELD and not self._told_apart())

    def _patients(self) -> list[Clue]:
        return [c for c in self.taken if c.kind is Kind.PATIENT and self._covers(c)]

    def _covers(self, clue: Clue) -> bool:
        return len(clue.spelled) == len(self.rows)

    def _costs_the_split(self, merged: pd.Series) -> bool:
        return self._spoils(merged) or self._leaks(merged)

    def _spoils(self, merged: pd.Series, fewest: int = FEWEST_GROUPS) -> bool:
        """Whether merging so would leave a class too few groups, or one group most rows."""
        before, after = (g.groupby(self.rows["label"]).nunique() for g in (self.groups, merged))
        largest, was = (g.value_counts(normalize=True).max() for g in (merged, self.groups))
        return bool((after < before.clip(upper=fewest)).any() or largest > 0.5 >= was)

    def _leaks(self, merged: pd.Series) -> bool:
        """Whether merging so would tie together the sides of a given split."""
        if "role" not in self.rows:
            return False
        crossed, had = (self.rows["role"].groupby(g).nunique().max() for g in (merged, self.groups))
        return bool(crossed > had)

    def _repeats_the_class(self, clue: Clue) -> bool:
        """As a short form of it in each file name does."""
        labels = self.rows[OWN_LABEL if OWN_LABEL in self.rows else "label"]
        if not self._covers(clue) or clue.count != labels.nunique():
            return False
        return labels.groupby(clue.ids).nunique().max() == 1 and not self._inside_classes(clue)

    def _is_study_arm(self, group: Clue) -> bool:
        kinds = {clue.kind for clue in self.clues if self._covers(clue)}
        if kinds & {*_PEOPLE, Kind.GIVEN}:
            return True
        finer = any(
            clue.kind in (Kind.SLIDE, Kind.UNNAMED) and clue.count > FEW for clue in self.clues
        )
        return finer and (group.count <= 2 or self._repeats_the_class(group))

    def _starts_again(self, clue: Clue, merged: pd.Series) -> bool:
        """Whether a named id means something only under a wider one."""
        for wider in self.taken:
            if wider.kind is Kind.COPY or not spans(clue.ids, wider.ids):
                continue
            if wider.kind is Kind.PATIENT and clue.kind is not Kind.PATIENT:
                return True
            if clue.counter and clue.count <= FEW < wider.count and clue.kind is not Kind.PATIENT:
                return True
            if self._costs_the_split(merged) and _crosses(clue, wider):
                self._ask_unless_plain(wider, clue)
                return True
        return False

    def _may_be_patients(self, clue: Clue) -> bool:
        """Whether to keep an unnamed level though it leaves no split, which then says so."""
        for wider in self.taken:
            if wider.kind is not Kind.COPY and _crosses(clue, wider):
                self._ask_unless_plain(wider, clue)
                return False
        if clue.counter and self._told_apart():
            return False
        if clue.count > FEW:
            return True
        others = [c for c in self.clues if c is not clue and c.kind is not Kind.COPY]
        if any(c.kind in (*_PEOPLE, Kind.GROUP, Kind.GIVEN) for c in others):
            return False
        if any(c.kind is Kind.UNNAMED and c.count > FEW and not c.counter for c in others):
            return False
        return clue.count > 2 or (clue.count == 2 and self._inside_classes(clue))

    def _told_apart(self) -> bool:
        return any(c.kind is not Kind.COPY and self._covers(c) for c in self.taken)

    def _inside_classes(self, clue: Clue) -> bool:
        """Folders inside the class folders are meant as groups, however few."""
        rows = self.rows.loc[clue.spelled.index].assign(id=clue.spelled)
        return clue.place is Place.FOLDER and all(
            f"{label}/{name}/".casefold() in image.casefold()
            for image, label, name in rows[["image", "label", "id"]].itertuples(index=False)
        )

    def _ask_unless_plain(self, wider: Clue, inner: Clue) -> None:
        """Two clues cut across each other, so only one of them can be the patient."""
        if wider.kind not in (Kind.UNNAMED, Kind.GROUP) or inner.count <= FEW:
            return
        if inner.counter and (wider.count > FEW or inner.kind is not Kind.CASE):
            return
        raise _either(wider, inner)


def _either(one: Clue, other: Clue) -> InputError:
    return InputError(
        f"Either {one} or {other} may tell who a sample came from, but together they leave "
        f"no split. Name the one that does not: --data.group_ignore '{one.key}' or "
        f"--data.group_ignore '{other.key}'."
    )


def _turn(clue: Clue) -> tuple[int, float, int]:
    """Within a path the outer id comes first, whatever it is called: the inner may start again."""
    if clue.kind in (Kind.UNNAMED, Kind.CASE, Kind.SLIDE):
        return Kind.UNNAMED.value, clue.depth, clue.kind.value
    return clue.kind.value, clue.place.value, 0


def choose(rows: pd.DataFrame, clues: Sequence[Clue]) -> Choice:
    """The rows of one image always stay together."""
    ordered = sorted(clues, key=_turn)
    choice = Choice(rows, ordered, pd.Series(pd.factorize(rows["image"])[0], index=rows.index))
    for clue in ordered:
        choice.weigh(clue)
    return choice
