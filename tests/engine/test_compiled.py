"""`compile=true`. `make test-compiled` runs the exactness and oracle tests with it too."""

import numpy as np
import pytest
import torch
from harness import picture, question, run, toy
from torch._dynamo.utils import counters

from foveate.methods.baseline import Baseline
from foveate.methods.pai import GuidedPai, Pai
from foveate.models.runtime.attention import attending


@pytest.mark.slow
def test_nothing_recompiles_as_rows_come_and_go_or_alpha_changes():
    model = toy("llava")
    run(model, [(Baseline(), question(picture(0), tokens=2))], compile=True)
    graphs = counters["stats"]["unique_graphs"]
    methods = [Baseline(), Pai((0, 3), 0.2), Pai((1, 2), 0.9), GuidedPai((0, 3), 0.5)]
    jobs = [(method, question(picture(n), "Why? " * n, 2 + 3 * n)) for method in methods for n in range(3)]
    assert run(model, jobs, batch_size=5, compile=True) == run(model, jobs)
    assert counters["stats"]["unique_graphs"] == graphs > 0


@pytest.mark.slow
@torch.no_grad()
def test_a_whole_step_traces_as_one_graph():
    language = toy("llava").language
    ids, positions, attended = np.arange(5), np.arange(5), []

    def attend(layer, query, key, value, scale):
        attended.append(layer)
        return query * scale

    @torch.compile(fullgraph=True, backend="eager")
    def step(ids, positions):
        hidden = language.decoder(input_ids=ids[None], position_ids=positions[None], use_cache=False)
        return language.logits(hidden.last_hidden_state[0])

    with attending(language.decoder.config, language.attention_layers, attend):
        logits = step(torch.from_numpy(ids), torch.from_numpy(positions))
    assert attended == [0, 1, 2, 3]
    torch.testing.assert_close(logits, language.logits(language.forward(ids, positions, [], attend)))
