"""Lets each edit prepare itself for a pass, whichever method has yielded that pass."""

from collections.abc import Generator
from dataclasses import replace
from typing import Any

from foveate.engine.edits import Edit, Together, overrides, together
from foveate.engine.passes import Pass
from foveate.errors import InputError


def with_prepared_edits(plan: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """The same plan. Before each of its passes come those that the edit's `prepared_for` yields."""
    results: Any = None
    while True:
        try:
            yielded = plan.send(results)
        except StopIteration as stop:
            return stop.value
        if isinstance(yielded, list | tuple):
            prepared = []
            for request in yielded:
                prepared.append((yield from _prepared(request)))
            results = yield prepared
        else:
            results = yield (yield from _prepared(yielded))


def _prepared(request: Any) -> Generator[Any, Any, Any]:
    if not isinstance(request, Pass):
        return request
    edits = together(request.edit)
    if not any(overrides(edit, "prepared_for") for edit in edits.parts):
        return request
    prepared = []
    for edit, memo in zip(edits.parts, edits.memos, strict=True):
        found: Any = edit.prepared_for(request)
        if isinstance(found, Generator):
            found = yield from with_prepared_edits(found)
        if not isinstance(found, Edit):
            raise InputError(f"{type(edit).__name__}.prepared_for must return the edit to use, such as `self`")
        joined = together(found)
        prepared.append(Together(joined.parts, tuple({**memo, **more} for more in joined.memos)))
    return replace(request, edit=together(*prepared))
