"""A job is one method on one sample. It has one owner at a time: a host thread, or else the driver."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from PIL.Image import Image

from foveate.engine.costs import Use
from foveate.engine.generations import Generation
from foveate.engine.passes import Call, Pass, Plan
from foveate.engine.preparing import with_prepared_edits
from foveate.engine.requests import PassViews, SceneImage, generation_for, result_of
from foveate.errors import InputError, as_failure
from foveate.models.base import Model


class Scene(NamedTuple):
    """Everything that is to be done on one image, or on one list of images. Work is shared within a scene."""

    load: Callable[[], Image | list[Image]]
    jobs: Sequence[tuple[Any, Callable[..., Plan]]]  # a tag, and how to start, with an argument for each image


@dataclass(eq=False)
class OpenScene:
    """What the jobs of a scene have in common while they run."""

    unfinished: int
    image: SceneImage | None = None
    generations: dict[Hashable, Generation] = field(default_factory=dict)  # by their key
    views: set[Hashable] = field(default_factory=set)  # the keys of the images that its passes show
    work: set[Hashable] = field(default_factory=set)  # everything that its jobs have used, by its name in the ledger


@dataclass(eq=False)
class Ticket:
    """One thing that a method has yielded, on its way to an answer."""

    asked: Pass | Call
    wanted: Generation | None = None  # for a pass: the generation as it alone would need it
    served: Generation | None = None  # for a pass: the generation that serves it, perhaps with others
    value: Any = None  # for a call


@dataclass(eq=False)
class Job:
    tag: Any
    scene: OpenScene
    plan: Plan | None = None
    tickets: list[Ticket] = field(default_factory=list)
    is_bare: bool = False  # whether it last yielded one request without a list, and is sent its result likewise
    rounds: int = 0  # how often it has yielded
    uses: dict[Use, int] = field(default_factory=dict)  # the work that it will pay for, and the round that asked
    value: Any = None
    error: Exception | None = None
    done: bool = False


def open_jobs(scene: Scene, opened: OpenScene, model: Model) -> list[Job]:
    """Start all of a scene's jobs together, so that their first passes merge before any runs."""
    try:
        loaded = scene.load()
        opened.image = SceneImage(model, loaded if isinstance(loaded, list) else [loaded], len(scene.jobs))
    except Exception as error:
        return [Job(tag, opened, error=error, done=True) for tag, _ in scene.jobs]
    jobs = [Job(tag, opened, _lazily(start, opened.image.lend())) for tag, start in scene.jobs]
    return advance(jobs, model)


def advance(jobs: list[Job], model: Model) -> list[Job]:
    """Send each job its results, and run its method up to the next yield or to its end."""
    for job in jobs:
        try:
            assert job.scene.image is not None
            views = PassViews(job.scene.image)
            yielded = _resume(job, model)
            job.is_bare = not isinstance(yielded, list | tuple)
            job.tickets = [_ticket(asked, model, views) for asked in ([yielded] if job.is_bare else yielded)]
            job.rounds += 1
        except StopIteration as stop:
            job.value = stop.value
            job.done = True
        except (Exception, SystemExit) as error:  # one sample's failure is that sample's outcome
            job.error = as_failure(error)
            job.done = True
    return jobs


def _resume(job: Job, model: Model) -> Any:
    assert job.plan is not None
    if job.error:
        raise job.error
    if not job.rounds:
        return next(job.plan)
    results = [_answer(ticket, model) for ticket in job.tickets]
    return job.plan.send(results[0] if job.is_bare else results)


def _ticket(asked: Pass | Call, model: Model, views: PassViews) -> Ticket:
    if isinstance(asked, Pass):
        return Ticket(asked, generation_for(asked, model, views))
    if isinstance(asked, Call):
        return Ticket(asked)
    raise InputError(
        f"a method must yield a list of Pass and Call objects, not of {type(asked).__name__}; "
        "a generator such as `question.answer(...)` needs `yield from`"
    )


def _answer(ticket: Ticket, model: Model) -> Any:
    if isinstance(ticket.asked, Call):
        return ticket.value
    assert ticket.wanted is not None and ticket.served is not None
    return result_of(ticket.asked, ticket.wanted, ticket.served, model)


def _lazily(start: Callable[..., Plan], images: list[Image]) -> Plan:
    """Defer `start` to the first step, where its errors are caught like any other."""
    return (yield from with_prepared_edits(start(*images)))
