"""Steps methods' generators and feeds their passes to the scheduler.

All host work (decoding images, the methods' own code, preprocessing, tokenising) runs in threads beside the device.
"""

import os
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL.Image import Image

from foveate.engine.memory import Budget, is_out_of_memory
from foveate.engine.passes import Call, Pass, Plan, Result
from foveate.engine.rows import Generation
from foveate.engine.scheduler import Scheduler
from foveate.errors import InputError
from foveate.models.base import Model
from foveate.models.inputs import View

OPEN_IMAGE_BYTES = 2 * 10**9  # of host memory, past which no further scene is opened


class Scene(NamedTuple):
    """Everything that is to be done on one image. Work is shared within a scene."""

    load: Callable[[], Image]
    jobs: Sequence[tuple[Any, Callable[[Image], Plan]]]  # a tag, and how to start


class Outcome(NamedTuple):
    tag: Any
    value: Any  # what the generator returned
    error: Exception | None
    seconds: float  # of device time, with shared work divided among its users


@dataclass(eq=False)
class _Shared:
    """What the jobs of an open scene have in common."""

    unfinished: int
    image_bytes: int = 0
    views: dict[Hashable, tuple[weakref.ref, View]] = field(default_factory=dict)
    generations: dict[Hashable, Generation] = field(default_factory=dict)


@dataclass(eq=False)
class _Job:
    tag: Any
    shared: _Shared
    plan: Any = None
    requests: Sequence[Pass | Call] = ()
    wanted: list[Any] = field(default_factory=list)  # for each request, its own Generation or its Call
    answers: list[Any] = field(default_factory=list)  # the Generation that serves it, or the Call's value
    value: Any = None
    error: Exception | None = None
    done: bool = False
    seconds: float = 0.0


class Engine:
    def __init__(self, model: Model, batch_size: int | None = None, memory: Budget | None = None) -> None:
        self.model = model
        self.scheduler = Scheduler(model, batch_size, memory or Budget.of(model.device))
        self._on_cpu = model.device.type == "cpu"
        self._threads = min(8, torch.get_num_threads() if self._on_cpu else os.cpu_count() or 1)
        self._host: dict[Future[list[_Job]], int] = {}  # work in the threads, and how many jobs each holds
        self._scenes: set[_Shared] = set()  # those that are open
        self._users: dict[Generation, list[_Job]] = {}

    def run(self, scenes: Iterable[Scene]) -> Iterator[list[Outcome]]:
        """Yield the jobs' outcomes as they finish. Scenes are taken only as needed, so memory stays flat."""
        scenes, scheduler = iter(scenes), self.scheduler
        with self.model.running(), self._started():
            while True:
                while self._has_room() and (scene := next(scenes, None)):
                    self._scenes.add(shared := _Shared(len(scene.jobs)))
                    self._host[self._pool.submit(self._open, scene, shared)] = len(scene.jobs)
                if not self._scenes:
                    return
                # A GPU steps whenever it has rows. A CPU shares its cores with the threads, so they go first.
                if self._host and (self._on_cpu or not (scheduler.waiting or scheduler.running)):
                    wait(self._host, return_when=FIRST_COMPLETED)
                else:
                    for generation in scheduler.step():
                        self._deliver(generation)
                jobs = []
                for future in [future for future in self._host if future.done()]:
                    del self._host[future]
                    jobs += future.result()
                self._submit([job for job in jobs if not job.done])
                if outcomes := [self._close(job) for job in jobs if job.done]:
                    yield outcomes

    @contextmanager
    def _started(self) -> Iterator[None]:
        cores = torch.get_num_threads()
        self._pool = ThreadPoolExecutor(self._threads, initializer=_keep_to_one_core)
        try:
            yield
        finally:
            self._pool.shutdown(cancel_futures=True)
            torch.set_num_threads(cores)  # for threads to come
            self.scheduler.release()

    def _has_room(self) -> bool:
        """Whether to open another scene. What one takes is known only once it is open, so few are opened at a time."""
        scheduler = self.scheduler
        backlog = sum(self._host.values()) + len(scheduler.waiting) + len(scheduler.running)
        if backlog >= 1.5 * scheduler.width or len(self._host) >= 2 * self._threads:
            return False
        return sum(shared.image_bytes for shared in self._scenes) < OPEN_IMAGE_BYTES

    def _submit(self, jobs: list[_Job]) -> None:
        for job in jobs:
            job.answers = [self._call(job, w) if isinstance(w, Call) else self._merge(job, w) for w in job.wanted]
            self._resume_if_served(job)

    def _merge(self, job: _Job, wanted: Generation) -> Generation:
        """The generation that will serve a pass: the same pass of another job, if there is one."""
        key = wanted.key
        generation = job.shared.generations.get(key)
        if generation is None or not generation.absorb(wanted):
            generation = job.shared.generations[key] = wanted
            # A job's later passes go first, so that its scene ends while its prefix is still cached.
            (self.scheduler.waiting.appendleft if job.answers else self.scheduler.waiting.append)(generation)
        if not generation.finished:
            self._users.setdefault(generation, []).append(job)
        return generation

    def _call(self, job: _Job, call: Call) -> Any:
        while True:
            self.scheduler.runner.lap()
            try:
                with torch.no_grad():
                    return call.function(self.model)
            except Exception as error:
                failure = error.with_traceback(None)  # which would hold the call's tensors
            finally:
                job.seconds += self.scheduler.runner.lap()
            if not (is_out_of_memory(failure) and self.scheduler.shrink()):
                job.error = failure
                return None

    def _deliver(self, generation: Generation) -> None:
        users = self._users.pop(generation)
        for job in users:
            job.seconds += generation.seconds / len(users)
        for job in dict.fromkeys(users):
            self._resume_if_served(job)

    def _resume_if_served(self, job: _Job) -> None:
        if not any(isinstance(answer, Generation) and answer in self._users for answer in job.answers):
            self._host[self._pool.submit(lambda: [self._advance(job)])] = 1

    def _close(self, job: _Job) -> Outcome:
        shared = job.shared
        shared.unfinished -= 1
        if not shared.unfinished:
            self._scenes.remove(shared)
            prompts = [generation.prompts[0] for generation in shared.generations.values()]
            self.scheduler.runner.cache.forget({view.key for prompt in prompts for view in prompt.views})
        return Outcome(job.tag, job.value, job.error, job.seconds)

    # The rest runs in the threads.

    def _open(self, scene: Scene, shared: _Shared) -> list[_Job]:
        """Start all of a scene's jobs together, so that their first passes merge before any runs."""
        try:
            image = scene.load()
        except Exception as error:
            return [_Job(tag, shared, error=error, done=True) for tag, _ in scene.jobs]
        return [self._advance(_Job(tag, shared, _lazily(start, image))) for tag, start in scene.jobs]

    def _advance(self, job: _Job) -> _Job:
        try:
            if job.error:
                raise job.error
            served = zip(job.requests, job.wanted, job.answers, strict=True)
            results = [self._result(r, w, answer) if isinstance(r, Pass) else answer for r, w, answer in served]
            job.requests = job.plan.send(results if job.requests else None)
            job.wanted = [self._prepare(job.shared, r) if isinstance(r, Pass) else r for r in job.requests]
        except StopIteration as stop:
            job.value, job.done = stop.value, True
        except Exception as error:  # one sample's failure is that sample's outcome
            job.error, job.done = error, True
        return job

    def _prepare(self, shared: _Shared, request: Pass) -> Generation:
        model, style = self.model, request.style
        views = []
        for image in request.images:
            key = (id(image), style.fit, style.max_pixels, style.snap)
            known = shared.views.get(key)
            if known is None or known[0]() is not image:  # ids are reused once an image is freed
                known = shared.views[key] = weakref.ref(image), model.view(image, style)
                shared.image_bytes += known[1].pixels.nbytes + 4 * image.width * image.height
            views.append(known[1])
        prompt = model.prompt(views, request.text, style)
        if len(prompt.ids) + request.max_new_tokens > model.context:
            raise InputError(
                f"a prompt of {len(prompt.ids)} tokens and an answer of up to {request.max_new_tokens} "
                f"do not fit the model's context of {model.context}"
            )
        if not all(0 <= layer < model.shape.layers for layer in request.watch):
            raise InputError(f"cannot watch layers {list(request.watch)} of a model with {model.shape.layers}")
        if not all(0 <= token < model.network.lm_head.out_features for token in request.track):
            raise InputError(f"cannot track {list(request.track)}: not all are tokens of this model")
        guided = request.edit is not None and request.edit.guided
        generation = Generation.of(request, (prompt, model.without_images(prompt)) if guided else (prompt,))
        hash(generation.key)  # an unhashable edit fails here, as this job's error
        return generation

    def _result(self, request: Pass, wanted: Generation, generation: Generation) -> Result:
        """The part of a shared generation that this pass asked for."""
        if generation.error:
            raise generation.error
        steps = generation.steps[: request.max_new_tokens]
        token_ids = [step.token for step in steps]
        layers = np.searchsorted(generation.layers, request.watch)
        view = next(iter(wanted.prompts[0].views), None)
        nothing: np.ndarray = np.empty((len(steps), 0))
        attention = heads = logits = log_probs = nothing
        if view and request.watch:
            attention = view.as_map(np.array([step.attention for step in steps])[:, layers])
            heads = np.array([step.heads for step in steps])[:, layers] if request.per_head else heads
        if request.track:
            logits, log_probs = np.array([step.tracked for step in steps]).swapaxes(0, 1)
        decode = self.model.tokenizer.decode
        window = view.window if view else None
        return Result(
            token_ids, decode(token_ids), window, attention, heads, logits, log_probs, steps[-1].edited, decode
        )


def _keep_to_one_core() -> None:
    """Else each thread would start an OpenMP team of its own, and all teams would sleep and wake at every operator."""
    torch.get_num_threads()  # torch sets a thread up on first use, which would undo the next line
    torch.set_num_threads(1)


def _lazily(start: Callable[[Image], Plan], image: Image) -> Plan:
    """Defer `start` to the first step, where its errors are caught like any other."""
    return (yield from start(image))
