"""What a method can ask for beyond an answer, each against plain transformers."""

from dataclasses import dataclass, field, replace

import baselines
import numpy as np
import oracle_cases
import pytest
import torch
from harness import counting, outcomes, picture, question, raw, run, toy

from foveate import Call, Companion, InputFormat, Steering
from foveate.engine import editors
from foveate.methods.deco import Deco

ASKED = question(picture(0, (150, 90)), "Is there a dog?", 4)
each_family = pytest.mark.parametrize("family", ["llava", "qwen"])


@dataclass(frozen=True, eq=False)
class Observer(Steering):
    """Changes nothing, and keeps each step's prediction."""

    others: tuple = ()
    exits: tuple = ()
    seen: list = field(default_factory=list)

    def companions(self, request):
        return self.others

    def early_exits(self):
        return self.exits

    def rescore_from(self, prediction):
        self.seen.append((prediction, prediction.exit_logits(normed=True) if self.exits else None))
        return prediction.logits


def inputs_for(model, images, text, system=None, history=()):
    turns = [("system", system)] if system else []
    for asked, replied in history:
        turns += [("user", asked), ("assistant", replied)]
    turns = [{"role": role, "content": [{"type": "text", "text": words}]} for role, words in [*turns, ("user", text)]]
    turns[-1]["content"][:0] = [{"type": "image"}] * len(images)
    prompt = model.processor.apply_chat_template(turns, add_generation_prompt=True)
    return model.processor(text=[prompt], images=images or None, return_tensors="pt")


@torch.inference_mode()
def forward(model, inputs, tokens, **options):
    """transformers' output for a prompt that is followed by all but the last of `tokens`."""
    for token in tokens[:-1]:
        baselines.extend(inputs, token)
    model.network.model.rope_deltas = None  # Qwen keeps those of its last call
    return model.network(**inputs, use_cache=False, **options)


def logits_of(model, inputs, tokens):
    return forward(model, inputs, tokens).logits[0, -len(tokens) :]


@each_family
def test_companions_follow_the_tokens_on_their_own_input(family):
    model, other = toy(family), picture(5, (84, 120))
    darker = inputs_for(model, [ASKED.image], ASKED.text)
    darker["pixel_values"] = darker["pixel_values"] / 2
    expected = {
        Companion(images=[other]): inputs_for(model, [other], ASKED.text),
        Companion(images=[]): inputs_for(model, [], ASKED.text),
        Companion(text="Why?"): inputs_for(model, [ASKED.image], "Why?"),
        Companion(style=InputFormat(system="You are a cat.")): inputs_for(
            model, [ASKED.image], ASKED.text, "You are a cat."
        ),
        Companion(pixels=lambda pixels: pixels.div_(2)): darker,
    }
    observer = Observer(tuple(expected))
    result, plain = run(model, [(raw(edit=observer), ASKED), (raw(), ASKED)])
    assert result.token_ids == plain.token_ids
    assert not result.edited
    assert [prediction.generated.item() for prediction, _ in observer.seen] == list(range(len(result.token_ids)))
    for index, inputs in enumerate(expected.values()):
        found = torch.cat([prediction.companions[index] for prediction, _ in observer.seen])
        torch.testing.assert_close(found, logits_of(model, inputs, result.token_ids), atol=1e-4, rtol=0)


@each_family
def test_early_exits_are_the_hidden_states_of_transformers(family):
    model, observer = toy(family), Observer(exits=(3, 0, 1, 4))
    (result,) = run(model, [(raw(edit=observer), ASKED)])
    inputs = inputs_for(model, [ASKED.image], ASKED.text)
    output = forward(model, inputs, result.token_ids, output_hidden_states=True)
    steps = len(result.token_ids)
    expected = torch.stack([output.hidden_states[exit_][0, -steps:] for exit_ in (3, 0, 1)], dim=1)
    states = torch.cat([prediction.states for prediction, _ in observer.seen])
    torch.testing.assert_close(states[:, :3], expected, atol=1e-4, rtol=0)
    after_the_last_layer = torch.cat([logits[:, 3] for _, logits in observer.seen])
    torch.testing.assert_close(after_the_last_layer, output.logits[0, -steps:], atol=1e-4, rtol=0)


def test_an_edit_with_exits_is_given_few_rows_at_a_time(monkeypatch):
    model = toy("llava")
    questions = [replace(ASKED, text=f"What is number {number}?") for number in range(5)]
    observer = Observer(exits=(1, 2))
    jobs = [(method, asked) for method in (Deco((1, 2), alpha=5), observer) for asked in questions]
    together = run(model, jobs)
    assert max(len(prediction.logits) for prediction, _ in observer.seen) == 5
    observer.seen.clear()
    monkeypatch.setattr(editors, "MAX_EXIT_LOGITS", 2 * 2 * model.language.vocabulary)
    assert run(model, jobs) == together
    assert max(len(prediction.logits) for prediction, _ in observer.seen) == 2


@dataclass(frozen=True)
class Shift(Steering):
    layer: int
    by: float

    def acts_on(self, layer):
        return layer == self.layer

    def hidden(self, state, layer):
        return state + self.by * torch.arange(state.shape[-1]).cos()


@each_family
@pytest.mark.parametrize("layer", [1, 3])
def test_an_edit_of_the_hidden_state_equals_a_forward_hook(family, layer):
    model, shift = toy(family), Shift(layer, 2.0)
    everything = range(model.language.vocabulary)
    edits = (shift, Shift(layer, 0.0), None)
    shifted, idle, plain = run(model, [(raw(edit=edit, track=everything), ASKED) for edit in edits])
    assert (shifted.edited, idle.edited) == (True, False)
    assert shifted.token_ids != plain.token_ids == idle.token_ids

    def hook(module, arguments, output):
        steps = len(shifted.token_ids)
        output[0, -steps:] = shift.hidden(output[0, -steps:], layer)

    with model.network.get_decoder().layers[layer].register_forward_hook(hook):
        expected = logits_of(model, inputs_for(model, [ASKED.image], ASKED.text), shifted.token_ids)
    np.testing.assert_allclose(shifted.logits, expected, atol=1e-4)


@each_family
def test_head_maps_are_the_attention_weights_of_transformers(family):
    model = toy(family)
    (result,) = run(model, [(raw(watch=[2, 0], head_maps=True), ASKED)])
    plain = baselines.Baseline(model.network, model.processor)
    inputs = inputs_for(model, [ASKED.image], ASKED.text)
    plain.use(eager=True)
    attentions = forward(model, inputs, result.token_ids, output_attentions=True).attentions
    plain.use(eager=False)
    weights = torch.cat([attentions[2], attentions[0]])[:, :, -len(result.token_ids) :, plain.image_positions(inputs)]
    np.testing.assert_allclose(result.head_maps.reshape(-1), weights.permute(2, 0, 1, 3).flatten(), atol=1e-5)
    np.testing.assert_allclose(result.head_maps.mean(2), result.attention, atol=1e-6)


@each_family
def test_a_pass_without_images_may_follow_earlier_turns(family):
    model, history = toy(family), [("Is there a cat?", "no"), ("Is there a cup?", "yes")]
    everything = range(model.language.vocabulary)
    (result,) = run(model, [(raw(images=[], history=history, track=everything), ASKED)])
    expected = logits_of(model, inputs_for(model, [], ASKED.text, history=history), result.token_ids)
    np.testing.assert_allclose(result.logits, expected, atol=1e-4)
    assert result.window is None


@pytest.mark.parametrize(("family", "space"), [("llava", " "), ("smolvlm", " "), ("qwen", "")])
def test_a_text_is_read_as_the_reply_that_the_model_would_write(family, space):
    model = toy(family)
    tokens = model.processor.tokenizer.encode(f"{space}yes a dog", add_special_tokens=False) + list(model.eos_ids)
    requests = [raw(forced="yes a dog", forced_eos=True, track=["yes"]), raw(forced=tokens), raw(forced="<s> </s>")]
    from_text, from_tokens, spelled = run(model, [(request, ASKED) for request in requests])
    assert from_text.token_ids == from_tokens.token_ids == tokens
    assert from_text.log_probs[0, 0] == pytest.approx(from_text.token_log_probs[0], abs=1e-5)
    assert spelled.text == "<s> </s>"
    if family != "smolvlm":  # whose processor would cut tiles
        log_probs = logits_of(model, inputs_for(model, [ASKED.image], ASKED.text), tokens).log_softmax(-1)
        np.testing.assert_allclose(from_text.token_log_probs, log_probs[range(len(tokens)), tokens], atol=1e-4)


def test_a_tokenizer_that_adds_its_own_space_gets_no_second_one():
    oracle, model = oracle_cases.read("rivals/zoomeye"), oracle_cases.model()
    last = int(model.prompt([], "Why?", InputFormat()).ids[-1])
    assert [model.tokenizer.encode_reply(word, last) for word in ("Yes", "No")] == [[i] for i in oracle["yes_no_ids"]]


@each_family
def test_a_call_may_use_the_model_as_usual(family):
    model = toy(family)
    plain = baselines.Baseline(model.network, model.processor)

    def generate(model):
        inputs = plain.inputs([ASKED.image], ASKED.text)
        return model.network.generate(**inputs, max_new_tokens=4)[0, inputs["input_ids"].shape[1] :].tolist()

    def method(asked):
        return (yield [Call(generate), asked.ask()])

    ((generated, result),) = run(model, [(method, ASKED)])
    assert generated == result.token_ids


def test_an_image_that_is_shown_in_several_passes_is_prepared_and_encoded_once(monkeypatch):
    model, prepared = toy("llava"), []
    view = model.view
    monkeypatch.setattr(model, "view", lambda image, style: prepared.append(image) or view(image, style))

    def method(asked):
        crop = asked.image.crop((0, 0, 50, 50))
        yield [asked.look(text, images=[crop]) for text in ("Why?", "What?", "Who?")]

    with counting(model) as counts:
        run(model, [(method, ASKED)])
    assert (len(prepared), counts["images"]) == (1, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edit": Observer(exits=(5,))}, "exits are 0 to 4"),
        ({"edit": Shift(4, 1.0)}, "Shift.hidden would never run"),
        ({"edit": Observer((Companion(pixels=lambda pixels: pixels[..., 1:]),))}, "must return a tensor of shape"),
        ({"forced": []}, "at least one token"),
        ({"forced": [10**6]}, "cannot force"),
        ({"track": [" "]}, "the text of a reply"),
        ({"track": "Yes"}, "a list of tokens"),
        ({"head_maps": True}, "need `watch`"),
        ({"per_head": True}, "need `watch`"),
        ({"images": [], "watch": [0]}, "without images"),
        ({"history": [("a", "b")], "style": InputFormat("{images}{text}")}, "own chat template"),
    ],
)
def test_a_request_that_cannot_be_met_fails_with_its_cause(options, message):
    (outcome,) = outcomes(toy("llava"), [(raw(**options), ASKED)])
    assert message in str(outcome.error)


def test_qwen_refuses_two_images_with_no_token_between_them():
    two_images = raw(images=[picture(0), picture(1)], style=InputFormat("{images}{text}"))
    (outcome,) = outcomes(toy("qwen"), [(two_images, ASKED)])
    assert "side by side" in str(outcome.error)


def test_a_system_message_that_the_chat_template_would_drop_is_refused(monkeypatch):
    model = toy("llava")
    monkeypatch.setattr(model.processor, "chat_template", "<image>{{ messages[-1]['content'][-1]['text'] }}")
    (outcome,) = outcomes(model, [(raw(style=InputFormat(system="You are a cat.")), ASKED)])
    assert "leaves out system messages" in str(outcome.error)
