"""From a method's `Pass` to a generation, and from a finished generation to its `Result`. This runs in threads."""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from foveate.engine.contexts import Context
from foveate.engine.edit_checks import check_edit
from foveate.engine.edits import LAYER_HOOKS, TOWER_HOOKS, Companion, Edit, Together, rescores, together, uses
from foveate.engine.generations import Generation
from foveate.engine.passes import Pass, Result
from foveate.engine.steps import Watch
from foveate.errors import InputError, check, is_whole
from foveate.models.base import Model
from foveate.models.input_format import InputFormat
from foveate.models.inputs import Prompt, View


class SceneImage:
    """The images that a scene's jobs share. Each is prepared for the model once, and no job can change another's."""

    def __init__(self, model: Model, images: Sequence[Image], jobs: int = 0) -> None:
        for image in images:
            image.load()
        self._model = model
        self._images = images
        self._views: dict[Hashable, View] = {}
        # The images, others like them that each job may make, and everything prepared for the scene so far.
        self.host_bytes = sum(4 * image.width * image.height for image in images) * (1 + jobs)

    def lend(self) -> list[Image]:
        """Images on the same pixels. Pillow copies a read-only image's pixels before it draws on them."""
        lent = [image._new(image.im) for image in self._images]
        for image in lent:
            image.readonly = 1
        return lent

    def view(self, image: Image, style: InputFormat) -> View:
        image.load()
        is_untouched = any(image.im is own.im for own in self._images)
        key = id(image.im), replace(style, template=None, system=None, thinking=False)
        if is_untouched and key in self._views:
            return self._views[key]
        view = self._model.view(image, style)
        self.host_bytes += view.pixels.nbytes
        if is_untouched:
            self._views[key] = view
        return view


class PassViews:
    """The views of the passes that a method yields together. An image that several of them show is prepared once."""

    def __init__(self, scene_image: SceneImage) -> None:
        self._scene_image = scene_image
        self._views: dict[Hashable, tuple[Image, View]] = {}  # holding each image keeps its id from being reused

    def of(self, images: Sequence[Image], style: InputFormat) -> list[View]:
        if isinstance(images, Image):
            raise InputError("`images` must be a list, even of one image: write `images=[image]`")
        for image in images:
            if (id(image), style) not in self._views:
                self._views[id(image), style] = image, self._scene_image.view(image, style)
        return [self._views[id(image), style][1] for image in images]

    def with_pixels(self, view: View, change: Callable[[Tensor], Tensor]) -> View:
        pixels = change(view.pixels.clone())
        if not isinstance(pixels, Tensor) or pixels.shape != view.pixels.shape:
            raise InputError(f"a companion's `pixels` must return a tensor of shape {list(view.pixels.shape)}")
        pixels = pixels.detach().to(view.pixels).contiguous()
        self._scene_image.host_bytes += pixels.nbytes
        return replace(view, key=(view.key, hashlib.sha256(pixels.numpy().data).digest()), pixels=pixels)


def generation_for(request: Pass, model: Model, views: PassViews) -> Generation:
    shown = views.of(request.images, request.style)
    own = model.prompt(shown, request.text, request.style, request.history, _numbers(request, len(shown)))
    if request.blind:
        own = model.without_images(own)
    check(not isinstance(request.track, str), "track", request.track, "a list of tokens or texts")
    track = tuple(_tracked_token(token, own, model) for token in request.track)
    begin = _beginning(request, own, model)
    forced = _forced_tokens(request, begin, own, model)
    max_new_tokens = len(forced) if forced else request.max_new_tokens
    _check_request(request, model, track, forced or begin)

    edit = _checked(request.edit, model)
    contexts = [Context(own)]
    for index, part in enumerate(edit.parts):
        for companion in part.companions(request):
            prompt = _companion_prompt(companion, request, model, views)
            contexts.append(_companion_context(prompt, _checked(companion.edit, model), edit, index))
    for prompt in (context.prompt for context in contexts):
        if len(prompt.ids) + max_new_tokens > model.context_length:
            raise InputError(
                f"a prompt of {len(prompt.ids)} tokens and an answer of up to {max_new_tokens} "
                f"do not fit the model's context of {model.context_length}"
            )

    watched = sorted(set(request.watch).intersection(model.language.attention_layers))
    search = None if forced else request.search or request.decoding.search()
    peak_layer = model.language.attention_layers[-1] if search and search.needs_attention else None
    exits = tuple(exit_ % (len(model.language.layers) + 1) for exit_ in request.states)
    generation = Generation(
        contexts=tuple(contexts),
        max_new_tokens=max_new_tokens,
        decoding=request.decoding,
        seed=request.seed if request.decoding.temperature else 0,
        edit=edit,
        watch=Watch(tuple(watched), request.per_head, request.head_maps, peak_layer, exits),
        track=track,
        forced=forced,
        search=search,
        begin=begin,
    )
    hash(generation.key)  # an unhashable edit fails here, as this job's error
    return generation


def _checked(edit: Edit | None, model: Model) -> Together:
    """With a copy of each memo's values, as tensors on the host."""
    joined = together(edit)
    for part in joined.parts:
        check_edit(part, model)
    memos = [
        {name: torch.as_tensor(value).to("cpu", copy=True) for name, value in memo.items()} for memo in joined.memos
    ]
    return Together(joined.parts, tuple(memos))


def _companion_context(prompt: Prompt, own: Together, of_pass: Together, serves: int) -> Context:
    """One steering works on the model as the other has changed it. So that one acts on companions with an image too."""
    for edit in own.parts:
        if rescores(edit):
            raise InputError(f"{type(edit).__name__} changes how tokens are chosen, but a companion chooses none")
    edits, memos = own.parts, own.memos
    for index, (other, memo) in enumerate(zip(of_pass.parts, of_pass.memos, strict=True)):
        if index != serves and prompt.views and uses(other, *TOWER_HOOKS, *LAYER_HOOKS):
            edits, memos = (*edits, other), (*memos, memo)
    return Context(prompt, edits, memos, serves, len(own.parts))


def _numbers(request: Pass, images: int) -> Sequence[int]:
    """The pass's numbers fit its own images, or as many others."""
    return request.numbers if len(request.numbers) == images else ()


def _tracked_token(token: int | str, prompt: Prompt, model: Model) -> int:
    if not isinstance(token, str):
        return token
    check(token.strip() != "", "track", token, "a token, or the text of a reply")
    return model.tokenizer.encode_reply(token, after=int(prompt.ids[-1]))[0]


def _beginning(request: Pass, prompt: Prompt, model: Model) -> tuple[int, ...]:
    tokens: list[int] = []
    for piece in [request.begin] if isinstance(request.begin, str) else request.begin:
        if isinstance(piece, str):
            tokens += model.tokenizer.encode_reply(piece, after=tokens[-1] if tokens else int(prompt.ids[-1]))
        else:
            tokens.append(int(piece))
    return tuple(tokens)


def _forced_tokens(request: Pass, begin: Sequence[int], prompt: Prompt, model: Model) -> tuple[int, ...] | None:
    if request.forced is None:
        return None
    if isinstance(request.forced, str):
        tokens = model.tokenizer.encode_reply(request.forced, after=begin[-1] if begin else int(prompt.ids[-1]))
    else:
        tokens = list(request.forced)
    if request.forced_eos:
        eos = model.processor.tokenizer.eos_token_id
        tokens.append(eos if eos in model.eos_ids else min(model.eos_ids))
    check(len(tokens) > 0, "forced", request.forced, "a continuation of at least one token")
    return (*begin, *tokens)


def _check_request(request: Pass, model: Model, track: Sequence[int], forced: Sequence[int]) -> None:
    language = model.language
    depth = len(language.layers)
    check(is_whole(request.max_new_tokens, 1), "max_new_tokens", request.max_new_tokens, "a whole number from 1 up")
    if not all(0 <= layer < depth for layer in request.watch):
        raise InputError(f"cannot watch layers {list(request.watch)} of a model with {depth}")
    if request.watch and set(request.watch).isdisjoint(language.attention_layers):
        raise InputError(f"cannot watch layers {list(request.watch)}: only {language.attention_layers} have attention")
    if (request.per_head or request.head_maps) and not request.watch:
        raise InputError("`per_head` and `head_maps` need `watch`, which names their layers")
    if request.watch and (request.blind or not request.images):
        raise InputError("cannot watch attention to the image in a pass without images")
    for verb, tokens in (("track", track), ("force", forced)):
        if not all(0 <= token < language.vocabulary for token in tokens):
            raise InputError(f"cannot {verb} {list(tokens)}: not all are tokens of this model")
    if request.search and request.decoding.temperature:
        raise InputError(f"{type(request.search).__name__} searches and does not sample: it needs a temperature of 0")
    if not all(-depth - 1 <= exit_ <= depth for exit_ in request.states):
        raise InputError(f"cannot return states {list(request.states)} of a model whose exits are 0 to {depth}")


def _companion_prompt(companion: Companion, request: Pass, model: Model, views: PassViews) -> Prompt:
    images = request.images if companion.images is None else companion.images
    text = request.text if companion.text is None else companion.text
    style = companion.style or request.style
    shown = views.of(images, style)
    if companion.pixels is not None:
        shown = [views.with_pixels(view, companion.pixels) for view in shown]
    prompt = model.prompt(shown, text, style, request.history, _numbers(request, len(shown)))
    return model.without_images(prompt) if companion.blind or request.blind else prompt


def result_of(request: Pass, wanted: Generation, served: Generation, model: Model) -> Result:
    """The part of a shared generation that one pass asked for."""
    limit = len(served.forced) if served.forced else request.max_new_tokens
    if served.error and len(served.steps) < limit:
        raise served.error
    steps = served.steps[:limit]
    nothing: np.ndarray = np.empty((len(steps), 0))
    attention = heads = head_maps = logits = log_probs = nothing
    prompt = wanted.contexts[0].prompt
    if request.watch:
        select = partial(_select_layers, served.watch.layers, request.watch)
        attention = prompt.views[prompt.watched].as_map(select([step.attention for step in steps]))
        if request.per_head:
            heads = select([step.heads for step in steps])
        if request.head_maps:
            head_maps = prompt.views[prompt.watched].as_map(select([step.head_maps for step in steps]))
    if wanted.track:
        logits, log_probs = np.array([step.tracked for step in steps]).swapaxes(0, 1)
    token_ids = [step.token for step in steps]
    idle = [edit.idle for edit in served.idle_edits(steps[-1].acted)]
    first_text = next((place for place, piece in enumerate(request.begin) if isinstance(piece, str)), 0)
    if len(steps) <= first_text:
        idle.append("the answer reached its end token or its limit before the text in `begin`")
    return Result(
        token_ids=token_ids,
        text=model.reply_text(token_ids, request.style),
        window=prompt.views[prompt.watched].window if prompt.views else None,
        attention=attention,
        heads=heads,
        logits=logits,
        log_probs=log_probs,
        edited=steps[-1].edited,
        decode=model.tokenizer.decode,
        head_maps=head_maps,
        token_log_probs=np.array([step.log_prob for step in steps]),
        found=served.found,
        states=np.array([step.states for step in steps]) if wanted.watch.exits else nothing,
        idle=tuple(idle),
        ended=token_ids[-1] in model.eos_ids,
    )


def _select_layers(kept: Sequence[int], wanted: Sequence[int], by_step: list) -> np.ndarray:
    """[step, wanted layer, ...] from [step, kept layer, ...]. A recurrent layer has no attention, and gets zeros."""
    values = np.array(by_step)
    selected = np.zeros_like(values, shape=(len(values), len(wanted), *values.shape[2:]))
    for index, layer in enumerate(wanted):
        if layer in kept:
            selected[:, index] = values[:, kept.index(layer)]
    return selected
