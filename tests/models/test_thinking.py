"""Models that reason before they answer."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import random_models
from cli_runs import Output, foveate, write_questions
from harness import picture, question, raw, run, toy

from foveate import Answer, Method, wrap
from foveate.benchmarks.base import Sample
from foveate.benchmarks.pope import Pope
from foveate.benchmarks.scoring.captions import judge_caption
from foveate.errors import InputError
from foveate.methods.base import TOKENS_WITHOUT_THOUGHT
from foveate.models.input_format import InputFormat
from foveate.models.text import PromptTokenizer

TINY_QWEN = Path(__file__).parents[1] / "oracles/checkpoints/tiny-qwen2.5-vl"
THINKING = InputFormat(thinking=True)


@dataclass(frozen=True)
class Scripted(Method):
    reply: str = "It has a tail, so yes?</think>No"

    def __call__(self, asked):
        (result,) = yield [asked.ask(forced=self.reply)]
        return Answer(result.text, result.token_ids)


@pytest.fixture
def always_thinks(here):
    """The overrides of a run on a checkpoint whose template opens a thought, as Qwen3-VL-Thinking's does."""
    file = shutil.copytree(TINY_QWEN, here / "thinker") / "chat_template.json"
    file.write_text(json.dumps({"chat_template": json.loads(file.read_text())["chat_template"] + "{{ '<think>\\n' }}"}))
    return ["model=qwen2.5-vl-3b", "model.path=thinker", *write_questions(1), "max_new_tokens=3", "device=cpu"]


def test_the_setting_must_suit_the_checkpoint_before_it_loads(always_thinks, capsys):
    def said(*overrides):
        status = foveate("run", "--dry-run", *always_thinks, *overrides)
        return status and f"{status} {' '.join(''.join(capsys.readouterr()).split())}"

    assert "set model.thinking=true" in said()
    assert "does not open a thought" in said("model.thinking=true", f"model.path={TINY_QWEN}")
    assert "rank_options" in said("model.thinking=true", "protocol.rank_options=true")
    assert not said("model.thinking=true")


@pytest.mark.slow
def test_a_thought_that_runs_out_of_tokens_is_unparsed_and_counted(always_thinks):
    assert not foveate("run", *always_thinks, "model.thinking=true", "protocol.scorer=official")
    assert [(line["unparsed"], line["score"]) for line in Output().samples] == [(True, 0)] * 2
    assert "while thinking are unparsed: 2 of" in Path("outputs/run/table.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("scorer", ["standard", "official", "vicrop"])
def test_no_scorer_reads_an_unfinished_thought(scorer):
    judged = Pope().judge_one(Sample("1", None, "", "yes_no", ("yes",)), "<think>Yes, or", scorer)
    assert (judged.score, judged.unparsed) == (0, True)
    caption = judge_caption(Sample("1", None, "", "caption"), "<think>A dog", scorer, None)
    assert caption.unparsed and not caption.counts


@pytest.mark.slow
def test_the_answer_is_scored_and_the_thought_is_kept(here):
    vlm = wrap(*random_models.build("qwen3.5"), "model.thinking=true")
    reply = vlm.ask(picture(0), "Is there a dog?", Scripted())
    assert (reply.thought, reply.text) == ("It has a tail, so yes?", "No")
    vlm.evaluate(
        "custom", [Scripted()], write_questions(1, ["Is there a dog?"])[1], "protocol.scorer=vicrop", "output=out"
    )
    (line,) = Output("out").samples
    assert (line["thought"], line["prediction"], line["score"]) == ("It has a tail, so yes?", "No", 1)


def test_only_the_answering_pass_thinks():
    model, asked = toy("qwen3.5"), question(picture(0), tokens=8192, style=THINKING)
    answering, watched = asked.ask(), asked.look()
    assert (answering.max_new_tokens, watched.max_new_tokens) == (8192, TOKENS_WITHOUT_THOUGHT)
    prompts = [
        model.processor.tokenizer.decode(model.prompt([], "Why?", each.style).ids) for each in (answering, watched)
    ]
    assert prompts[0].endswith("<think>") and prompts[1].endswith("<think></think>")
    own = model.prompt([], "Why?", InputFormat(template="{images}{text}<think>\n")).ids
    assert model.processor.tokenizer.decode(own).endswith("<think>\n\n</think>\n\n")
    with pytest.raises(InputError, match="does not open a thought"):
        toy("llava").prompt([], "Why?", THINKING)


def test_a_thought_has_the_tokens_of_transformers():
    model, image = toy("qwen3.5"), picture(0)
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "What is there?"}]}]
    text = model.processor.apply_chat_template(chat, add_generation_prompt=True, enable_thinking=True)
    inputs = model.processor(text=[text], images=[image], return_tensors="pt")
    theirs = model.network.generate(**inputs, max_new_tokens=8, do_sample=False, eos_token_id=list(model.eos_ids))
    (ours,) = run(model, [(raw(), question(image, tokens=8, style=THINKING))])
    assert ours.token_ids == theirs[0, inputs["input_ids"].shape[1] :].tolist()


def test_a_closing_tag_that_is_a_special_token_is_kept():
    tokenizer = random_models.build("qwen")[1].tokenizer
    tokenizer.add_special_tokens({"additional_special_tokens": ["</think>"]})
    ids = [*tokenizer.encode("Hm.</think>No", add_special_tokens=False), tokenizer.eos_token_id]
    assert PromptTokenizer(tokenizer).decode(ids) == "Hm.</think>No"


def test_half_a_character_in_a_question_is_a_message(always_thinks, capsys):
    with pytest.raises(InputError, match="lone surrogate"):
        toy("llava").prompt([], "Why \ud83d?", InputFormat())
    Path("questions.jsonl").write_text(json.dumps({"image": "0.png", "question": "Why \ud83d?"}))
    status = foveate("run", "--dry-run", *always_thinks, "model.thinking=true")
    assert status and "surrogate" in f"{status}{''.join(capsys.readouterr())}"
