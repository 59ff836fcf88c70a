"""VAF, VAR, FastV, SID, SPIN, VISTA, MemVR, VTI and ONLY against the outputs of their released code."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import oracle_cases
import pytest
from harness import raw, run

from foveate.methods.fastv import FastV
from foveate.methods.memvr import MemVr
from foveate.methods.only import Only
from foveate.methods.sid import LeastAttended, Sid
from foveate.methods.spin import Spin
from foveate.methods.var import Var

FOLDERS = {"prompt_edits": "vaf var fastv sid spin", "activation_edits": "vista memvr vti only"}
FILES = {name: f"{folder}/{name}" for folder, names in FOLDERS.items() for name in names.split()}
RELEASED = ("var", "sid", "vista", "vti")


def job(case, prompts):
    name = case["method"] + ("_released" if case["method"] in RELEASED else "")
    method, question = oracle_cases.job(case, "protocol=adaiat", f"method={name}", task="caption", text="")
    method = replace(method, **case["params"])
    if "directions" in case:
        method = replace(method, directions=str(oracle_cases.FOLDER / "methods/activation_edits" / case["directions"]))
    before, after = prompts[case["prompt"]]["text"].split("<image>")
    text = after.removesuffix(" ASSISTANT:")
    style = replace(question.style, template=before + "{images}{text} ASSISTANT:", system=None, fit=case["preprocess"])
    return method, replace(question, text=text, style=style, max_new_tokens=case["max_new_tokens"])


def spying(method, seen):
    """The same method, which also notes its decisions under the names that the cases give them."""

    def note_visible(hidden, keys):
        visible = np.flatnonzero(~hidden[keys.image[:, 0]])
        seen.setdefault("visible", visible.tolist())
        seen["visible_sums"].append(int(visible.sum()))
        return hidden

    class VarSpy(Var):
        def attend(self, scores, keys, layer):
            sinks = keys.marks[-1, 0] > 0
            if not keys.generated.any():
                seen["image_sinks"].append(int((sinks & keys.image[-1, 0]).sum()))
                seen["text_sinks"].append(int((sinks & ~keys.image[-1, 0]).sum()))
            if layer == self.layers[0]:
                seen["edited"].append(0)
            seen["has_sinks"] = bool((sinks & keys.image[-1, 0]).any())
            return super().attend(scores, keys, layer)

        def edits_head(self, *masses):
            is_edited = super().edits_head(*masses)
            seen["edited"][-1] += int(is_edited.sum()) * seen.pop("has_sinks")
            return is_edited

    class FastVSpy(FastV):
        def hide_keys(self, weights, keys, layer):
            return note_visible(super().hide_keys(weights, keys, layer), keys)

    class LeastAttendedSpy(LeastAttended):
        def hide_keys(self, weights, keys, layer):
            return note_visible(super().hide_keys(weights, keys, layer), keys)

    class SidSpy(Sid):
        def companions(self, request):
            return [replace(other, edit=LeastAttendedSpy(**vars(other.edit))) for other in super().companions(request)]

    class SpinSpy(Spin):
        def attend(self, scores, keys, layer):
            if layer == self.layers[0]:
                seen["suppressed"].append("")
            return super().attend(scores, keys, layer)

        def weakest(self, on_image):
            heads = super().weakest(on_image)
            seen["suppressed"][-1] += f"{int((2**heads).sum()):x}"
            return heads

    class MemVrSpy(MemVr):
        def mlp_output(self, output, inputs, tokens, layer):
            if layer == self.layers[0]:
                seen["injected_layer"].append(None)
            plain = output.clone()
            edited = super().mlp_output(output, inputs, tokens, layer)
            if not edited.equal(plain):
                seen["injected_layer"][-1] = layer
            return edited

    class OnlySpy(Only):
        def keeps_head(self, ratio):
            kept = super().keeps_head(ratio)
            seen["heads_kept"].append("".join(str(int(head)) for head in kept.flatten()))
            return kept

    spy = {Var: VarSpy, FastV: FastVSpy, Sid: SidSpy, Spin: SpinSpy, MemVr: MemVrSpy, Only: OnlySpy}.get(type(method))
    return spy(**vars(method)) if spy else method


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_every_step_has_the_released_scores_and_decisions(name):
    recorded, model = oracle_cases.read(FILES[name]), oracle_cases.model()
    assert len(recorded["cases"]) == 6
    cases = [case for case in recorded["cases"] if case["params"].get("select") != "recompute"]
    seen = {case["id"]: defaultdict(list) for case in cases}
    jobs = []
    for case in cases:
        method, question = job(case, recorded["prompts"])
        jobs.append((raw(edit=spying(method, seen[case["id"]]), track=range(model.language.vocabulary)), question))

    for case, result in zip(cases, run(model, jobs), strict=True):
        assert result.token_ids == case["generated_ids"], case["id"]
        assert result.edited, case["id"]
        for scores, tokens, expected in zip(result.logits, case["top5_ids"], case["top5_scores"], strict=True):
            np.testing.assert_allclose(scores[tokens], expected, atol=2e-3, rtol=0, err_msg=case["id"])
        if "kept" in case:
            assert np.isfinite(result.logits).sum(1).tolist() == case["kept"], case["id"]
        assert bool(seen[case["id"]]) == (name in ("var", "fastv", "sid", "spin", "memvr", "only"))
        for decision, found in seen[case["id"]].items():
            assert found == case[decision], (case["id"], decision)
