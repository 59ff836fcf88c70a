"""The replay of CUDA graphs, on the CPU: a stand-in records operators, and runs them again on the same tensors."""

from contextlib import nullcontext
from dataclasses import dataclass

import pytest
import random_models
import torch
from harness import picture, question, run, toy
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from foveate.methods.base import Steering
from foveate.methods.baseline import Baseline
from foveate.methods.fastv import FastV
from foveate.methods.memvr import MemVr
from foveate.methods.pai import GuidedPai
from foveate.methods.sid import Sid
from foveate.methods.var import Var
from foveate.models.checkpoint.loading import adapt
from foveate.models.runtime import cuda_graphs, language
from foveate.models.runtime.patching import aligned


class StandInGraph(TorchDispatchMode):
    replays = 0

    def capture_begin(self, pool, capture_error_mode):
        self.calls = []
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert operator.overloadpacket.__name__ not in ("item", "is_nonzero"), "a recording cannot wait for the device"
        result = operator(*args, **(kwargs or {}))
        self.calls.append((operator, args, kwargs or {}, result))
        return result

    def replay(self):
        StandInGraph.replays += 1
        for operator, args, kwargs, result in self.calls:
            for kept, fresh in zip(tree_leaves(result), tree_leaves(operator(*args, **kwargs)), strict=True):
                if kept.data_ptr() != fresh.data_ptr():
                    kept.copy_(fresh)


@pytest.fixture
def with_graphs(monkeypatch):
    def run_with_graphs(model, jobs):
        with monkeypatch.context() as patch:
            patch.setattr(cuda_graphs, "has_graphs", lambda tensor: True)
            patch.setattr(language, "compiled_layers", nullcontext)  # the stand-in cannot record compiled code
            patch.setattr(StandInGraph, "replays", 0)
            patch.setattr(torch.cuda, "CUDAGraph", StandInGraph)
            for name in ("graph_pool_handle", "Stream", "synchronize", "stream"):
                patch.setattr(torch.cuda, name, lambda *_: nullcontext())
            return run(model, jobs, batch_size=20, compile=True), StandInGraph.replays

    return run_with_graphs


@dataclass(frozen=True)
class Shift(Steering):
    def acts_on(self, layer):
        return layer == 1

    def hidden(self, state, layer):
        return state + state.flip(-1)


JOBS = [
    (method, question(picture(number), "Why? " * number, 3 + number))
    for number in range(8)
    for method in (Baseline(), GuidedPai((0, 3), 0.5), Shift())
    if number < 3 or not isinstance(method, Shift)
]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llava", "qwen3"])
def test_replays_give_the_same_answers(with_graphs, family):
    answers, replays = with_graphs(toy(family), JOBS)
    assert replays > 0
    assert answers == run(toy(family), JOBS)


def test_a_decoder_with_a_hook_is_not_recorded(with_graphs):
    network, processor = random_models.build("llava")
    network.get_decoder().layers[2].mlp.register_forward_hook(lambda *_: None)
    assert with_graphs(adapt(network, processor), JOBS[:3])[1] == 0


def test_an_aligned_mlp_gives_the_same_output_and_gets_its_weights_back_fit_for_training():
    from transformers.models.qwen2_5_vl.modeling_qwen2_5_vl import Qwen2_5_VLMLP

    config = type("Config", (), {"hidden_size": 8, "intermediate_size": 12, "hidden_act": "silu"})
    mlp, hidden = Qwen2_5_VLMLP(config, bias=True), torch.randn(5, 8)
    expected = mlp(hidden)
    weights = {name: weight.clone() for name, weight in mlp.state_dict().items()}
    with torch.inference_mode(), aligned([mlp]):
        with aligned([mlp]):
            assert mlp.down_proj.weight.shape == (8, 16)
        assert mlp.down_proj.weight.shape == (8, 16)
        torch.testing.assert_close(mlp(hidden), expected)
    torch.testing.assert_close(dict(mlp.state_dict()), weights, rtol=0, atol=0)
    assert not any(weight.is_inference() for weight in mlp.parameters())
    mlp(hidden).sum().backward()


@pytest.mark.slow
@pytest.mark.parametrize("method", [Var((1, 3), tau=2.5), Sid(layer=2), FastV(), MemVr((0, 2), 0.5, 0.8)])
def test_edits_before_the_last_token_give_the_same_answers_with_graphs(with_graphs, method):
    model = toy("llava")

    def twice(asked):  # a shape is recorded when it comes again
        yield [asked.look("Who?", steps=1, edit=method)]
        return (yield from method(asked))

    jobs = [(twice, question(picture(seed), "Why?", 4)) for seed in range(3)]
    answers, replays = with_graphs(model, jobs)
    assert answers == run(model, jobs)
    assert replays or isinstance(method, MemVr)
