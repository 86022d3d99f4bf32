"""Going through a plan, beside any other processes that have the same one."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import Any

from cervai import cpu
from cervai.commands.screening.images import Outcome, Task, screen_image
from cervai.commands.screening.job import Job
from cervai.commands.screening.plan import Plan, Slide, cause_of
from cervai.commands.screening.slides import grade_slide
from cervai.console import say
from cervai.data.left_out import LeftOut

PUBLISH_EVERY = 600  # Seconds, so that a long night has a worklist before it ends.


def screen_images(job: Job, tasks: list[Task]) -> Iterator[Outcome | str]:
    """In their order. Fields go side by side, and a slide shares out its own tiles."""
    screen = partial(screen_image, job)
    for alone, alike in groupby(tasks, lambda task: task.image.is_slide or task.wait):
        share_out: Any = map if alone else cpu.side_by_side
        yield from share_out(screen, list(alike))


@dataclass
class Work:
    """`open_images` counts, for each slide that is not graded yet, the images that it lacks."""

    job: Job
    plan: Plan
    open_images: Counter[str] = field(default_factory=Counter)
    failed: dict[str, list[LeftOut]] = field(default_factory=lambda: defaultdict(list))
    screened: int = 0

    @property
    def waiting(self) -> list[str]:
        return sorted([*self.plan.waiting, *+self.open_images])

    def run(self, publish: Callable[[list[str]], object]) -> None:
        """`publish` writes the worklist meanwhile, given the slides that are still to come."""
        fresh: list[Task] = []
        begun: list[Task] = []
        for task in self._tasks():
            (begun if self.job.results.work_path(task.image.name).exists() else fresh).append(task)
        begun += self._through(fresh, publish)
        if begun and fresh:
            publish(self.waiting)
        # These come last, since one may have killed its process, and will kill this one too.
        if busy := self._through(begun, publish):
            say("Other processes have the rest. This one takes over from any that stops.")
            self._through([replace(task, wait=True) for task in busy], publish)

    def _tasks(self) -> Iterator[Task]:
        scales, faults = self.plan.scales, self.plan.faults
        for slide in self.plan.slides:
            names = [image.name for image in slide.images]
            self.failed[slide.name] = [LeftOut(n, faults[n]) for n in names if n in faults]
            self.open_images[slide.name] = sum(name in scales for name in names)
            self._grade_if_whole(slide)
            yield from (Task(slide, i, scales[i.name]) for i in slide.images if i.name in scales)

    def _through(self, tasks: list[Task], publish: Callable[[list[str]], object]) -> list[Task]:
        """Those that another process has at present."""
        busy, published = [], time.monotonic()
        for task, outcome in zip(tasks, screen_images(self.job, tasks), strict=True):
            if outcome is Outcome.BUSY:
                busy.append(task)
            elif outcome is not Outcome.CHANGING:
                if isinstance(outcome, str):
                    self.failed[task.slide.name].append(LeftOut(task.image.name, outcome))
                self.screened += outcome is Outcome.SCREENED
                self.open_images[task.slide.name] -= 1
                self._grade_if_whole(task.slide)
            if time.monotonic() - published > PUBLISH_EVERY:
                publish(self.waiting)
                published = time.monotonic()
        return busy

    def _grade_if_whole(self, slide: Slide) -> None:
        if self.open_images[slide.name]:
            return
        try:
            grade_slide(self.job, slide, self.failed[slide.name])
        except Exception as error:
            cause = cause_of(error)
            grade_slide(self.job, slide, [LeftOut(image.name, cause) for image in slide.images])
