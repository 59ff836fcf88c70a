"""Helpers for the tests of models, engine and methods."""

import functools
import os
from collections import Counter
from contextlib import contextmanager

import random_models

from foveate.engine.driver import Engine, Scene
from foveate.methods.base import Question
from foveate.models.checkpoint.loading import adapt

picture, write_statistics = random_models.picture, random_models.write_statistics

FAMILIES = ("llava", "qwen", "janus", "smolvlm")


@functools.cache
def toy(family, size="toy"):
    return adapt(*random_models.build(family, size))


def question(image, text="What is there?", tokens=10, **settings):
    return Question(image, text, text, tokens, **settings)


def outcomes(model, jobs, **engine):
    """Run (method, question) pairs together. Those on the same image object form a scene."""
    if os.environ.get("TEST_COMPILED") == model.model_type:
        engine.setdefault("compile", True)
    scenes = {}
    for index, (method, asked) in enumerate(jobs):
        scene = scenes.setdefault(id(asked.image), Scene(lambda image=asked.image: image, []))
        scene.jobs.append((index, lambda _, method=method, asked=asked: method(asked)))
    return sorted(outcome for batch in Engine(model, **engine).run(scenes.values()) for outcome in batch)


def run(model, jobs, **engine):
    ended = outcomes(model, jobs, **engine)
    for outcome in ended:
        if outcome.error:
            raise outcome.error
    return [outcome.value for outcome in ended]


def raw(**options):
    """A method that returns the Result of the answer pass."""

    def method(asked):
        (result,) = yield [asked.ask(**options)]
        return result

    return method


@contextmanager
def counting(model):
    """Count encoded images, tokens through the language model, and its forward calls."""
    counts, encode, forward = Counter(), model.encode, model.language.forward

    def count_images(views):
        counts["images"] += len(views)
        return encode(views)

    def count_tokens(ids, *rest):
        counts.update(tokens=len(ids), forwards=1)
        return forward(ids, *rest)

    model.encode, model.language.forward = count_images, count_tokens
    try:
        yield counts
    finally:
        del model.encode, model.language.forward
