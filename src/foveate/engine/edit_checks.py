"""Refuses an edit whose hooks could not act on this model."""

from foveate.engine.edits import TOWER_HOOKS, Edit, overrides, uses
from foveate.errors import InputError, check
from foveate.models.base import Model
from foveate.models.towers import parts_of


def check_edit(edit: Edit, model: Model) -> None:
    language = model.language
    name = type(edit).__name__
    depth = len(language.layers)
    acts_from = edit.acts_from()
    check(acts_from in ("newest", "question", "prompt"), f"{name}.acts_from", acts_from, "newest, question or prompt")
    exits = edit.early_exits()
    if not all(-depth - 1 <= exit_ <= depth for exit_ in exits):
        raise InputError(f"{name} needs exits {list(exits)} of a model whose exits are 0 to {depth}")
    if uses(edit, *TOWER_HOOKS):
        parts_of(model.network)
    if overrides(edit, "hide_keys") and len(language.attention_layers) < depth:
        raise InputError(f"{name} hides keys, but this model's recurrent layers would still read those tokens")
    if overrides(edit, "mark_keys") and not uses(edit, "attend", "hide_keys"):
        raise InputError(f"{name}.mark_keys would do nothing: only `attend` and `hide_keys` get the marks")

    layers_of = {
        "attend": language.attention_layers,
        "hide_keys": language.attention_layers[:-1],
        "mlp_output": range(depth),
        "hidden": range(depth),
        "layer_output": range(depth),
    }
    for hook, layers in layers_of.items():
        if overrides(edit, hook) and not any(map(edit.acts_on, layers)):
            reason = f"`acts_on` is true for none of the {len(layers)} layers that have this hook"
            raise InputError(f"{name}.{hook} would never run: {reason}")
