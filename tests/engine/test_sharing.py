"""Work is counted at the model's door: images encoded, and tokens read."""

from dataclasses import dataclass, replace

import pytest
import torch
from harness import counting, outcomes, picture, question, raw, run

from foveate.engine.driver import Engine, Scene
from foveate.errors import InputError
from foveate.methods.base import AttentionSteering
from foveate.methods.baseline import Baseline
from foveate.methods.carve import Carve
from foveate.methods.iat import Iat
from foveate.methods.pai import Pai
from foveate.models.input_format import InputFormat

IMAGE = picture(0)


def lengths(model, text, images=1):
    """Tokens of a prompt's shared prefix, and of the rest."""
    prompt = model.prompt([model.view(IMAGE, InputFormat())] * images, text, InputFormat())
    return prompt.prefix_length, len(prompt.ids) - prompt.prefix_length


def test_questions_and_steering_share_one_image_and_one_prefix(model):
    texts = ["Is there a dog?", "Is there a cat on the table?", "Is there a dog?"]
    jobs = [(method, question(IMAGE, text, 3)) for text in texts for method in (Baseline(), Pai((0, 3), 0.5))]
    with counting(model) as counts:
        run(model, jobs)
    # Both methods share a prompt up to its last token, and then take three steps each.
    tails = sum(lengths(model, text)[1] - 1 + 2 * 3 for text in set(texts))
    assert counts == {"images": 1, "tokens": lengths(model, "")[0] + tails, "forwards": 2 + 3}


def test_carve_variants_and_baseline_run_each_distinct_pass_once(model):
    methods = [Baseline(), Carve((0, 1), "start"), Carve((2, 3), "end"), Carve((1, 2)), Carve((1, 2))]
    texts = ["Is there a dog?", "What is written on the sign?"]
    with counting(model) as counts:
        answers = run(model, [(method, question(IMAGE, text, 3)) for text in texts for method in methods])
    assert len({answer.focus.mask(IMAGE.size).tobytes() for answer in answers if answer.focus}) == 6
    looks = sum(lengths(model, text)[1] + 2 for text in (*texts, methods[1].general))
    finals = 3 * sum(lengths(model, text, images=2)[1] + 2 for text in texts)
    assert (counts["images"], counts["tokens"]) == (1 + 6, lengths(model, "")[0] + looks + finals)


def test_a_later_pass_reuses_a_finished_one_only_if_it_covers_it(model):
    def thrice(asked):
        (first,) = yield [asked.look(steps=4, watch=[1, 2])]
        (covered,) = yield [asked.look(steps=2, watch=[2])]
        (longer,) = yield [asked.look(steps=6, watch=[2])]
        return first, covered, longer

    with counting(model) as counts:
        ((first, covered, longer),) = run(model, [(thrice, question(IMAGE))])
    assert counts["forwards"] == (2 + 4) + (1 + 6)
    assert (covered.attention == first.attention[:2, 1:]).all()
    assert (len(longer.token_ids), longer.token_ids[:4]) == (6, first.token_ids)


def test_a_finished_row_is_replaced_at_once(model):
    jobs = [(Baseline(), question(IMAGE, f"Why {n}?", 20 if n == 0 else 4)) for n in range(6)]
    with counting(model) as counts:
        run(model, jobs, batch_size=2)
    prefills = 2 + 4
    assert counts["forwards"] == prefills + 20  # the five short ones ran beside the long one


@pytest.mark.slow
def test_scenes_are_opened_as_needed_and_leave_nothing_behind(model):
    opened, ended, most = [], 0, 0
    scenes = (
        Scene(lambda n=n: opened.append(n) or picture(n), [(n, lambda image: Carve((1, 2))(question(image, tokens=2)))])
        for n in range(30)
    )
    engine = Engine(model, batch_size=2)
    for batch in engine.run(scenes):
        most, ended = max(most, len(opened) - ended), ended + len(batch)
        left = engine.scheduler.prefill.features.used_bytes + engine.scheduler.pool.used
    assert ended == 30
    assert most <= 4
    assert left == 0


def test_open_scenes_are_bounded_in_bytes(model, monkeypatch):
    monkeypatch.setattr("foveate.engine.driver.OPEN_IMAGE_BYTES_ON_CPU", 3 * 10**6)  # two images at most
    opened = []
    scenes = (
        Scene(lambda n=n: opened.append(n) or picture(n), [(n, lambda image: Baseline()(question(image)))])
        for n in range(40)
    )
    engine = Engine(model)
    next(engine.run(scenes))
    assert len(opened) <= 3 + 2 * engine._threads < 40


@dataclass(frozen=True)
class Poison(AttentionSteering):
    def attend(self, scores, keys, layer):
        return scores * torch.nan if self.alpha else scores[:, :, :3] @ scores


def test_a_faulty_row_fails_alone_and_leaves_its_pages_clean(model):
    long = question(IMAGE, "Please describe the picture in detail. " * 3, 4)
    texts = ["Why 0?" + " Why?" * 20, "Why 1?", "Why 2?", "Why 3?"]
    healthy = [(Baseline(), question(IMAGE, text, 6)) for text in texts]
    ended = outcomes(
        model, [healthy[0], (Poison((0, 1), 1), long), (Poison((0, 1), 0), long), *healthy[1:]], batch_size=3
    )
    assert "not finite" in str(ended[1].error)
    assert isinstance(ended[2].error, RuntimeError)
    assert [outcome.value for outcome in (ended[0], *ended[3:])] == run(model, healthy)


def test_a_prompt_beyond_the_context_is_refused(model):
    with pytest.raises(InputError, match="do not fit the model's context of 4096"):
        run(model, [(Baseline(), question(IMAGE, "dog " * 5000))])


def test_a_method_that_cannot_act_says_so(model, monkeypatch):
    asked = question(IMAGE, tokens=5)
    iat, whole, flat, sound = run(
        model,
        [
            (Iat((0, 3), 1), replace(asked, max_new_tokens=1)),
            (Carve((1, 2), p=1), replace(asked, image=picture(0, (90, 90)))),
            (Carve((1, 2), general=asked.text, lam=1e-20), asked),
            (Carve((1, 2)), asked),
        ],
    )
    assert "acts from the second" in iat.inactive
    assert (whole.inactive, flat.inactive) == ("the mask keeps the whole image", "the contrast map is empty")
    assert sound.inactive is None

    (steered,) = run(model, [(raw(edit=Iat((0, 3), 1)), asked)])
    monkeypatch.setattr(model, "eos_ids", {steered.token_ids[1]})
    (one_word,) = run(model, [(Iat((0, 3), 1), asked)])
    assert steered.edited
    assert len(one_word.token_ids) == 2
    assert one_word.inactive
