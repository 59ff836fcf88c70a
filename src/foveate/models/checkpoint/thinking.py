"""Whether a checkpoint thinks, which its chat template tells before the model is loaded."""

from pathlib import Path

from foveate.errors import InputError
from foveate.models.checkpoint.folders import read_json
from foveate.models.input_format import InputFormat
from foveate.thoughts import THOUGHT_START, opens_thought

DOES_NOT_THINK = (
    "model.thinking=true, but the prompt does not open a thought with <think>: use a thinking checkpoint and its own "
    "chat template, or, if the model writes <think> itself, only raise max_new_tokens"
)
ALWAYS_THINKS = (
    "this checkpoint's prompt opens a thought with <think>, so it is a thinking model: set model.thinking=true"
)


def check_thinking(template: str, style: InputFormat) -> None:
    """Raise InputError unless the prompt opens a thought just if `model.thinking` asks for one."""
    prompt = style.template or (_prompt(template, style.thinking) if THOUGHT_START.search(template) else "")
    if opens_thought(prompt) != style.thinking:
        raise InputError(DOES_NOT_THINK if style.thinking else ALWAYS_THINKS)


def chat_template(folder: Path) -> str:
    """The template that transformers' processor would load. Empty if there is none."""
    jinja = folder / "chat_template.jinja"
    if jinja.exists() and not (folder / "chat_template.json").exists():
        return jinja.read_text(encoding="utf-8")
    files = [folder / name for name in ("chat_template.json", "processor_config.json") if (folder / name).exists()]
    return str(read_json(files[0]).get("chat_template") or "") if files else ""


def _prompt(template: str, thinking: bool) -> str:
    from transformers.utils.chat_template_utils import render_jinja_template

    chat = [{"role": "user", "content": [{"type": "text", "text": "Why?"}]}]
    tokens = {"bos_token": "", "eos_token": ""}
    options = {"add_generation_prompt": True, "enable_thinking": thinking, **tokens}
    (prompt,), _ = render_jinja_template([chat], chat_template=template, **options)
    return prompt
