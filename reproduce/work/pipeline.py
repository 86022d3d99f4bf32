"""A whole pipeline, as users run it."""

import cervai
from reproduce.plan import Job


def train(job: Job) -> None:
    cervai.train(job.pipeline, out=job.folder, config=job.recipe)
