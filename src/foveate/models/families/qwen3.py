"""Qwen3-VL and Qwen3.5: images are prepared as for Qwen2.5-VL, at 32 pixels a token."""

from collections.abc import Sequence
from typing import Any, ClassVar

from foveate.models.families.qwen import Qwen
from foveate.models.inputs import Features, View


class Qwen3(Qwen):
    """DeepStack: features from inside the vision tower are added to the image's tokens after the first layers."""

    model_type = "qwen3_vl"

    def features(self, views: Sequence[View]) -> list[Features]:
        output = self.run_tower(views)
        by_view = zip(output.pooler_output, *output.deepstack_features, strict=True)
        return [Features(embeddings, tuple(additions)) for embeddings, *additions in by_view]


class Qwen35(Qwen):
    """Three layers in four are recurrent (gated DeltaNet), and have no attention row."""

    model_type = "qwen3_5"
    # A thinking model's first tokens would be reasoning, and their attention would not be the answer's.
    template_variables: ClassVar[dict[str, Any]] = {"enable_thinking": False}

    def __init__(self, network: Any, processor: Any) -> None:
        super().__init__(network, processor)
        # A turn ends with this token, though the checkpoint's config names another.
        self.eos_ids |= {processor.tokenizer.convert_tokens_to_ids("<|im_end|>")}
