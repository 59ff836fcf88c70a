"""Steps methods' generators and feeds their passes to the scheduler.

All host work (decoding images, the methods' own code, preprocessing, tokenising) runs in threads beside the device.
"""

import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from statistics import fmean
from typing import Any, NamedTuple

import torch

from foveate.engine.costs import Ledger, Use
from foveate.engine.generations import Generation
from foveate.engine.jobs import Job, OpenScene, Scene, Ticket, advance, open_jobs
from foveate.engine.memory import Budget, is_out_of_memory
from foveate.engine.pass_inputs import PassInputs, tiling_as_the_run
from foveate.engine.passes import Call
from foveate.engine.scheduler import Scheduler
from foveate.errors import InputError, as_failure
from foveate.host import usable_cores
from foveate.models.base import Model
from foveate.models.runtime.snapshot import Snapshot

MAX_THREADS = 8
OPEN_IMAGE_BYTES = 2 * 10**9  # of host memory, past which no further scene is opened
OPEN_IMAGE_BYTES_ON_CPU = 6 * 10**8  # the model needs host memory too, and a wide batch gains little


class Answering(NamedTuple):
    """The passes that a job yielded last, which are those that answer."""

    image_tokens: float  # in one of them and in one layer, on average
    later_tokens: int  # those after each one's first
    later_seconds: float  # of the steps after each one's first


class Outcome(NamedTuple):
    tag: Any
    value: Any  # what the generator returned
    error: Exception | None
    seconds: float  # of device time, with shared work divided among its users
    solo_seconds: float  # the same, as if the job's cell had run without the others
    answering: Answering | None = None  # None unless the job ended with a pass


class Engine:
    def __init__(
        self, model: Model, batch_size: int | None = None, memory: Budget | None = None, compile: bool = False
    ) -> None:
        self.model = model
        self._ledger = Ledger(model.device)
        self.scheduler = Scheduler(model, batch_size, memory or Budget.of(model), self._ledger)
        self._compile = compile
        self._on_cpu = model.device.type == "cpu"
        self._threads = min(MAX_THREADS, torch.get_num_threads() if self._on_cpu else usable_cores())
        self._max_tasks = self._threads * (2 if self._on_cpu else 4)  # enough to last through a GPU's longest step
        self._in_threads: dict[Future[list[Job]], int] = {}  # the jobs that threads own, and how many each holds
        self._awaiting: dict[Generation, list[Job]] = {}  # the jobs that wait for each unfinished generation
        self._scenes: set[OpenScene] = set()
        self._outcomes: list[Outcome] = []  # not yet yielded. In a local variable, tracebacks would keep them alive
        self._snapshot: Snapshot | None = None  # taken when a method is first handed the model

    def run(
        self,
        scenes: Iterable[Scene],
        cell_of: Callable[[Any], Hashable] = lambda tag: None,
        after_methods: Callable[[], None] = lambda: None,
    ) -> Iterator[list[Outcome]]:
        """Yield one outcome for each job, as they finish. Scenes are taken only as needed, so memory stays flat.

        `cell_of` gives the cell of a job's tag, for `Outcome.solo_seconds`. `after_methods` is called whenever
        methods have run, before the next step or outcome.
        """
        self._cell_of = cell_of
        self._snapshot = None
        unopened = (scene for scene in scenes if scene.jobs)
        with self.model.language.compiled(self._compile), self.model.running(), self._started():
            self._open_scenes(unopened)
            while self._scenes:
                self._work()
                if self._take_back_jobs():
                    after_methods()
                if self._outcomes:
                    self._refuse_changed_model()
                    yield self._outcomes
                    self._outcomes = []
                self._open_scenes(unopened)

    @contextmanager
    def _started(self) -> Iterator[None]:
        cores = torch.get_num_threads()
        self._executor = ThreadPoolExecutor(self._threads, initializer=_keep_to_one_core)
        try:
            yield
        finally:
            self._executor.shutdown(cancel_futures=True)
            torch.set_num_threads(cores)  # for threads to come
            self.scheduler.reset()

    def _open_scenes(self, unopened: Iterator[Scene]) -> None:
        while self._has_room():
            scene = next(unopened, None)
            if scene is None:
                return
            opened = OpenScene(len(scene.jobs))
            self._scenes.add(opened)
            self._in_threads[self._executor.submit(open_jobs, scene, opened, self.model)] = len(scene.jobs)

    def _has_room(self) -> bool:
        """Whether to open another scene. What one takes is known only once it is open, so few are opened at a time."""
        scheduler = self.scheduler
        backlog = sum(self._in_threads.values()) + len(scheduler.waiting) + len(scheduler.running)
        if backlog >= 1.5 * scheduler.max_rows or len(self._in_threads) >= self._max_tasks:
            return False
        known_bytes = [scene.image.host_bytes for scene in self._scenes if scene.image]
        if not known_bytes:
            return not self._scenes
        limit = OPEN_IMAGE_BYTES_ON_CPU if self._on_cpu else OPEN_IMAGE_BYTES
        return fmean(known_bytes) * len(self._scenes) < limit

    def _work(self) -> None:
        """A GPU steps whenever it has rows. A CPU shares its cores with the threads, so they go first."""
        has_rows = bool(self.scheduler.waiting or self.scheduler.running)
        if self._in_threads and (self._on_cpu or not has_rows):
            wait(self._in_threads, return_when=FIRST_COMPLETED)
        elif has_rows:
            for generation in self.scheduler.step():
                self._ledger.note_length(generation, len(generation.steps))
                for job in self._awaiting.pop(generation):
                    self._resume_if_served(job)
        else:
            missing = sum(scene.unfinished for scene in self._scenes)
            raise RuntimeError(f"the engine has lost track of {missing} samples; please report this")

    def _take_back_jobs(self) -> bool:
        """Returns whether any came back. Once a job is submitted, a thread may own it, so it is not looked at again."""
        finished = [future for future in self._in_threads if future.done()]
        for future in finished:
            del self._in_threads[future]
            for job in future.result():
                if job.done:
                    self._outcomes.append(self._close(job))
                else:
                    self._submit(job)
        return bool(finished)

    def _submit(self, job: Job) -> None:
        for ticket in job.tickets:
            if isinstance(ticket.asked, Call):
                ticket.value = self._call(job, ticket.asked)
            else:
                self._merge(job, ticket)
        self._resume_if_served(job)

    def _merge(self, job: Job, ticket: Ticket) -> None:
        """Find the generation that will serve a pass: the same pass of another job, if there is one."""
        wanted = ticket.wanted
        assert wanted is not None
        served = job.scene.generations.get(wanted.key)
        if served is None or not served.absorb(wanted):
            served = job.scene.generations[wanted.key] = wanted
            self._awaiting[served] = []
            if job.rounds > 1:  # a job's later passes go first, so that its scene ends while its prefix is cached
                self.scheduler.waiting.appendleft(served)
            else:
                self.scheduler.waiting.append(served)
        ticket.served = served
        if served in self._awaiting and job not in self._awaiting[served]:
            self._awaiting[served].append(job)

        self._use(job, Use(served, wanted.max_new_tokens))
        for context in served.contexts:
            views = [view.key for view in context.prompt.views]
            job.scene.views.update(views)
            for work in (context.key, context.prefix_key, *views):
                self._use(job, Use(work))

    def _call(self, job: Job, call: Call) -> Any:
        if job.error:  # of an earlier call in the same list
            return None
        self._snapshot = self._snapshot or Snapshot(self.model.network)
        value = self._try(job, call)
        while job.error and is_out_of_memory(job.error) and self.scheduler.shrink():
            value = self._try(job, call)
        self._ledger.book()
        self._snapshot.end_training()
        if self._snapshot.undo_patches() and not job.error:
            job.error = InputError("a Call must remove its hooks from the model, which other methods share")
        self._refuse_changed_model()
        return value

    def _try(self, job: Job, call: Call) -> Any:
        """The call's value. If it fails, the job gets its error."""
        work = object()
        self._use(job, Use(work))
        job.error = None
        inputs = [PassInputs(self.model, call.request)] if call.request else []
        try:
            with self._ledger.timing({work: 1}), torch.no_grad(), tiling_as_the_run(self.model):
                return call.function(self.model, *inputs)
        except (Exception, SystemExit) as error:
            traceback.clear_frames(error.__traceback__)  # which would hold the call's tensors
            job.error = as_failure(error)
            return None

    def _refuse_changed_model(self) -> None:
        if self._snapshot and not self._snapshot.is_intact():
            raise InputError("a method has changed the model, which all methods share; use a Steering edit instead")

    def _use(self, job: Job, use: Use) -> None:
        if use not in job.uses:
            job.uses[use] = job.rounds
            job.scene.work.add(use.work)
            self._ledger.note(self._cell_of(job.tag), use)

    def _resume_if_served(self, job: Job) -> None:
        if not any(ticket.served in self._awaiting for ticket in job.tickets):
            self._in_threads[self._executor.submit(advance, [job], self.model)] = 1

    def _close(self, job: Job) -> Outcome:
        cost = self._ledger.settle(self._cell_of(job.tag), job.uses)
        outcome = Outcome(job.tag, job.value, job.error, *cost, self._answering(job))
        job.error = None  # its traceback leads back to the job, and that cycle would keep the scene in memory
        job.scene.unfinished -= 1
        if not job.scene.unfinished:
            self._close_scene(job.scene)
        return outcome

    def _answering(self, job: Job) -> Answering | None:
        served = [ticket.served for ticket in job.tickets if ticket.served]
        if job.error or not served:
            return None
        return Answering(
            fmean(generation.contexts[0].image_tokens for generation in served),
            sum(len(generation.steps[1:]) for generation in served),
            sum(map(self._ledger.later_seconds, served)),
        )

    def _close_scene(self, scene: OpenScene) -> None:
        self._scenes.remove(scene)
        self._ledger.forget(scene.work)
        self.scheduler.prefill.forget(scene.views)
        for work in scene.work:
            if isinstance(work, Generation):
                work.error = None  # as for a job


def _keep_to_one_core() -> None:
    """Else each thread would start an OpenMP team of its own, and all teams would sleep and wake at every operator."""
    torch.get_num_threads()  # torch sets a thread up on first use, which would undo the next line
    torch.set_num_threads(1)
