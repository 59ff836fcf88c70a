"""Many requests to one judge: side by side, each only once, and no further once the judge has failed for good."""

import queue
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from tqdm import tqdm

from foveate.benchmarks.base import Verdict
from foveate.benchmarks.judging.endpoint import CutOff, Endpoint, NoVerdict, Overloaded, Unusable
from foveate.benchmarks.judging.settings import JudgeSettings
from foveate.benchmarks.scoring.kept import Kept, key_of

TRIAL_PROMPT = "Reply with the word OK."
MOST_FAILURES = 16  # in a row, after which a judge that is overloaded, or has never given a verdict, is left alone
MOST_ATTEMPTS = 5  # in one command, where a benchmark's rule is to ask again. SHR's script would go on for ever
SECONDS_TO_FINISH = 5  # that requests on their way get after Ctrl-C, since they are paid for


class Request(NamedTuple):
    prompt: str
    attempt: int = 0  # above 0 where a benchmark's rule is to ask the same again

    @property
    def key(self) -> str:
        return key_of(self.prompt, self.attempt)


class Judge:
    def __init__(self, settings: JudgeSettings) -> None:
        self.settings = settings
        # The token limit is no part of the name: a reply that it cut is never kept.
        name = re.sub(r"[^\w.]+", "-", settings.model, flags=re.ASCII)[-60:].strip("-.")
        self._kept = Kept(
            settings.folder / f"{name}-{key_of(settings.url, settings.model, settings.temperature)}.jsonl"
        )
        self._failures: dict[Request, NoVerdict] = {}  # the next command asks these again
        self._new_verdicts: Counter[str] = Counter()  # by prompt
        self._given_up: NoVerdict | None = None
        self._failures_in_a_row = 0
        self._has_been_asked = False

    def try_once(self) -> None:
        """Raise InputError unless the judge answers, and its verdicts can be kept."""
        with self._kept.adding():
            pass
        try:
            self._endpoint.ask(TRIAL_PROMPT)
        except CutOff:
            return

    def unasked(self, requests: Iterable[Request]) -> list[Request]:
        """Those that would be sent, each once."""
        distinct = dict.fromkeys(requests)
        return [each for each in distinct if each.key not in self._kept.values and each not in self._failures]

    def ask(self, requests: Sequence[Request], title: str) -> dict[Request, Verdict | NoVerdict]:
        if self.unasked(requests) and not self._given_up:
            with self._kept.adding() as keep:
                self._send_all(self.unasked(requests), keep, title)
        return {request: self._outcome(request) for request in dict.fromkeys(requests)}

    @cached_property
    def _endpoint(self) -> Endpoint:
        return Endpoint(self.settings)

    def _outcome(self, request: Request) -> Verdict | NoVerdict:
        kept = self._kept.values.get(request.key)
        if kept is not None:
            return Verdict(**kept)
        failure = self._failures.get(request, self._given_up)
        assert failure is not None
        return failure

    def _send_all(self, requests: list[Request], keep: Callable[[str, Any], None], title: str) -> None:
        """The threads are daemons, so that Ctrl-C does not wait for a server that hangs."""
        endpoint = self._endpoint
        arrived: queue.SimpleQueue[tuple[Request, Verdict | Exception]] = queue.SimpleQueue()
        waiting = requests[::-1]
        on_their_way = 0

        def send(request: Request) -> None:
            try:
                arrived.put((request, endpoint.ask(request.prompt)))
            except Exception as error:
                arrived.put((request, error))

        try:
            with tqdm(desc=title, total=len(requests), unit="verdict", delay=1, leave=False) as bar:
                while on_their_way or (waiting and not self._given_up):
                    # The first request goes alone, so that a wrong address or key costs one request.
                    most = self.settings.concurrency if self._has_been_asked else 1
                    if waiting and on_their_way < most and not self._given_up and arrived.empty():
                        on_their_way += 1
                        threading.Thread(target=send, args=(waiting.pop(),), daemon=True).start()
                    else:
                        request, outcome = arrived.get()
                        on_their_way -= 1
                        self._note(request, outcome, keep)
                        bar.update()
        except KeyboardInterrupt:
            deadline = time.monotonic() + SECONDS_TO_FINISH
            for _ in range(on_their_way):
                try:
                    self._note(*arrived.get(timeout=max(0, deadline - time.monotonic())), keep)
                except queue.Empty:
                    break
            raise

    def _note(self, request: Request, outcome: Verdict | Exception, keep: Callable[[str, Any], None]) -> None:
        self._has_been_asked = True
        if isinstance(outcome, Verdict):
            keep(request.key, outcome._asdict())
            self._failures_in_a_row = 0
            self._new_verdicts[request.prompt] += 1
            if self._new_verdicts[request.prompt] >= MOST_ATTEMPTS:
                failure = NoVerdict(f"the judge's reply was not in the official form in {MOST_ATTEMPTS} attempts")
                self._failures[request._replace(attempt=request.attempt + 1)] = failure
            return
        if not isinstance(outcome, NoVerdict):
            raise outcome
        self._failures[request] = outcome
        self._failures_in_a_row += 1
        looks_hopeless = isinstance(outcome, Overloaded) or not self._kept.values
        if isinstance(outcome, Unusable) or (looks_hopeless and self._failures_in_a_row >= MOST_FAILURES):
            self._given_up = self._given_up or outcome
