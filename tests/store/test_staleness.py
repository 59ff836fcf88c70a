"""One rule: foveate's own and `reusable` code is keyed by all that it depends on, and other code runs again."""

import gc
import importlib
import json
import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from cli_runs import Output, foveate, start, stored

import foveate as api
from foveate.methods.base import Question
from foveate.methods.pai import Pai
from foveate.methods.vti_directions import Directions

SAYS = """
import functools, glob, importlib, json, os, pickle, runpy, sqlite3, subprocess
{imports}

@dataclass(frozen=True)
class Mine(foveate.Method):
    {fields}
    {declared}

    def __call__(self, question):
        yield from ()
        return foveate.Answer({answer}, [1])
"""
C_READER = """
import ctypes

def read(name):
    library, word = ctypes.CDLL(None), ctypes.create_string_buffer(4)
    library.read(library.open(name.encode(), 0), word, 3)
    return word.value.decode()
"""
CACHED = """file: str

    @functools.cached_property
    def word(self):
        return Path(self.file).read_text()"""


class Way(NamedTuple):
    """A way to give a method the word that it says."""

    answer: str
    imports: str = ""
    fields: str = ""
    settings: str = ""


# A class that gets its input in these ways may truly say that it is reusable.
DECLARED = {
    "helper": Way("helper.WORD", "import helper"),
    "neighbour": Way("near.WORD", "import near", "source: str", "source: x"),
    "package": Way("pack.WORD", "import pack.part"),
    "late_import": Way("__import__('helper').WORD"),
    "named_module": Way("__import__(self.use).WORD", fields="use: str", settings="use: helper"),
    "named_file": Way("Path(self.file).read_text()", fields="file: str", settings="file: w.txt"),
    "cached_property": Way("self.word", fields=CACHED, settings="file: w.txt"),
    "linked_subfolder": Way("Path(self.dir, 'link/1.txt').read_text()", fields="dir: str", settings="dir: linked"),
    "hidden_in_folder": Way("Path(self.dir, '.w').read_text()", fields="dir: str", settings="dir: hiding"),
    "listed_files": Way("Path(self.files[0]).read_text()", fields="files: tuple", settings="files: [w.txt]"),
    "working_folder": Way("Path(self.dir, 'w.txt').read_text()", fields="dir: str", settings="dir: ."),
}
UNDECLARED = {
    "file_in_code": Way("Path('w.txt').read_text()"),
    "read_on_import": Way("WORD", "WORD = Path('w.txt').read_text()"),
    "c_library": Way("read('w' + '.txt')", C_READER),
    "pretrained": Way("AutoModel.from_pretrained('ckpt/probe').config.word", "from transformers import AutoModel"),
    "newest_of_glob": Way("Path(max(glob.glob('steps/*.txt'), key=os.path.getmtime)).read_text()"),
    "home_cache": Way("(Path.home() / '.cache' / 'w.txt').read_text()"),
    "variable": Way("os.environ['WORD']"),
    "variable_by_constant": Way("os.environ[NAME]", "NAME = 'WORD'"),
    "computed_import": Way("importlib.import_module('hel' + 'per').WORD"),
    "run_by_path": Way("runpy.run_path('hel' + 'per.py')['WORD']"),
    "subprocess_output": Way("subprocess.check_output('cat w.t*', shell=True, text=True)"),
    "database": Way("sqlite3.connect('file:w.db', uri=True).execute('select * from words').fetchone()[0]"),
    "file_name": Way("os.listdir('names')[0]"),
    "link_target": Way("os.readlink('pointer')"),
}
WAYS = DECLARED | UNDECLARED


def says(way, reusable=False):
    return SAYS.format(**way._asdict(), declared="reusable = True" if reusable else "")


def put(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.fixture
def set_word(here, monkeypatch):
    """Puts a word in every place that one of the ways reads."""
    import sqlite3

    from transformers import BertConfig, BertModel

    def set_word(word):
        for name in ("helper.py", "mine/near.py", "pack/__init__.py"):
            put(name, f"WORD = {word!r}\n")
        for name in ("w.txt", "words/1.txt", "hiding/.w", f"steps/{word}.txt", "home/.cache/w.txt"):
            put(name, word)
        shutil.rmtree("names", ignore_errors=True)
        put(f"names/{word}", "")
        Path("pointer").unlink(missing_ok=True)
        Path("pointer").symlink_to(word)
        sqlite3.connect("w.db").executescript(f"drop table if exists words; create table words as select '{word}'")
        sizes = dict.fromkeys(("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads"), 1)
        BertModel(BertConfig(**sizes, word=word)).save_pretrained("ckpt/probe")
        monkeypatch.setenv("WORD", word)

    put("pack/part.py", "")
    Path("linked").mkdir()
    Path("linked/link").symlink_to(here / "words")
    Path("linked/circle").symlink_to(here / "linked")
    monkeypatch.setenv("HOME", str(here / "home"))
    return set_word


def write_ways(user_method, ways, reusable=False):
    for name, way in ways.items():
        user_method(f"by_{name}", says(way, reusable), settings=way.settings)
    return [f"by_{name}" for name in ways]


def words(*overrides):
    assert foveate("run", "-m", *overrides, "limit=1") == 0
    return {sample["method"]: sample["prediction"] for sample in Output().samples}


def answer(*overrides):
    (word,) = words(*overrides).values()
    return word


@pytest.mark.slow
def test_no_way_is_stale_on_the_command_line(toy_run, user_method, set_word, caplog):
    names = write_ways(user_method, WAYS)
    assert len(names) >= 20
    for word in ("old", "new"):
        set_word(word)
        assert words(*toy_run, "--config-dir", "mine", f"method={','.join(names)}") == dict.fromkeys(names, word)


@pytest.mark.slow
def test_a_reusable_class_is_kept_until_its_input_changes(toy_run, user_method, set_word):
    names = write_ways(user_method, DECLARED, reusable=True)
    sweep = [*toy_run, "--config-dir", "mine", f"method={','.join(names)}"]
    for word in ("old", "new"):
        set_word(word)
        assert words(*sweep) == dict.fromkeys(names, word)
    assert words(*sweep) == dict.fromkeys(names, "new")
    assert len(stored()) == 2 * len(names) + 1  # the working folder is not hashed, so that one runs again


@pytest.mark.slow
def test_one_line_says_that_own_code_runs_again_and_how_to_keep_it(toy_run, user_method, caplog, loads):
    method = user_method("says", says(Way("'word'")))
    for _ in range(2):
        assert foveate("run", *toy_run, *method) == 0
    (line,) = (line for line in caplog.messages if " again" in line)
    assert all(part in line for part in ("6 answers", "reusable = True", "resume=true"))
    assert foveate("run", *toy_run, *method, "resume=true") == 0
    assert foveate("run", *toy_run, *method, "reuse=any") == 0
    assert "6 of these answers" in Path("outputs/run/table.md").read_text()
    assert foveate("run", *toy_run, *user_method("says", says(Way("'word'"), reusable=True))) == 0
    assert "of these answers" not in Path("outputs/run/table.md").read_text()
    shutil.rmtree("outputs")
    assert foveate("store", "remove=unreferenced") == foveate("run", *toy_run, *method) == 0
    assert len(loads) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [
        "from foveate.methods.pai import Pai\nclass Base(Pai): reusable = True\nclass Mine(Base): pass",
        "from foveate.methods.pai import Pai\ndef Mine(layers, alpha): return Pai(layers, alpha)",
    ],
    ids=["subclass", "factory"],
)
def test_reusable_is_not_inherited(source, toy_run, user_method):
    method = user_method("derived", source, settings="layers: [1, 2]\nalpha: 1")
    for count in (1, 2):
        answer(*toy_run, *method)
        assert len(stored()) == count


@pytest.mark.slow
@pytest.mark.parametrize(("body", "records"), [("pass", 2), ("reusable = True", 1)])
def test_an_adapter_follows_the_same_rule(body, records, toy_run):
    put("adapter.py", f"from foveate.models.families.llava import Llava\nclass Mine(Llava): {body}")
    for _ in range(2):
        answer(*toy_run, "+model.family=adapter.Mine")
    assert len(stored()) == records


@pytest.mark.slow
def test_a_module_that_patches_foveate_cannot_spoil_the_baseline(toy_run, user_method, monkeypatch, caplog):
    monkeypatch.setattr(Question, "ask", Question.ask)  # so that it is put back
    patch = "ask = foveate.Question.ask\nfoveate.Question.ask = lambda *arguments, **more: ask(*arguments, **more)"
    folder = user_method("says", says(Way("'mine'", patch)))[:2]
    assert foveate("run", "-m", *toy_run, *folder, "method=baseline,says", "limit=1") == 1
    assert "says replaces foveate.methods.base.Question.ask for every cell" in caplog.text
    assert [json.loads(line)["prediction"] for line in stored()] == ["mine"]


PATCHES_IN_CALL = """
from unittest import mock
import torch

@dataclass(frozen=True)
class Mine(foveate.Method):
    def __call__(self, question):
        with mock.patch({}):
            return (yield from question.answer())
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "patch",
    [
        "'transformers.models.llama.modeling_llama.LlamaMLP.forward', lambda self, x: -x",
        "'torch.nn.functional.silu', torch.cos",
        "'foveate.images.MAX_PIXELS', 10**6",
    ],
    ids=["own function", "another library's", "constant"],
)
def test_a_patch_inside_a_call_cannot_spoil_the_baseline(patch, toy_run, user_method, caplog):
    method = user_method("patches", PATCHES_IN_CALL.format(patch))
    assert foveate("run", "-m", *toy_run, *method[:2], "method=baseline,patches", "limit=1") == 1
    assert "a method replaces" in caplog.text
    assert not stored()
    gc.collect()  # which ends the method's `with`
    assert foveate("run", *toy_run, *method, "limit=1") == 0


@pytest.mark.slow
def test_a_patch_that_a_call_takes_back_is_allowed(toy_run, user_method):
    source = """
    from unittest import mock

    def briefly(model):
        with mock.patch("torch.nn.functional.silu", lambda x: x):
            pass

    class Mine(foveate.Method):
        def __call__(self, question):
            yield foveate.Call(briefly)
            return (yield from question.answer())
    """
    words(*toy_run, *user_method("brief", source)[:2], "method=baseline,brief")


@pytest.mark.slow
@pytest.mark.parametrize(("declared", "records"), [("", 3), ("reusable: typing.ClassVar[bool] = True", 2)])
def test_an_installed_method_follows_the_same_rule(declared, records, toy_run, here, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(here / "site-packages")])
    source = SAYS.format(imports="import typing\nfrom . import part", fields="", declared=declared, answer="part.WORD")
    put("site-packages/gaze/__init__.py", f"from dataclasses import dataclass\nimport foveate\n{source}")
    put("mine/method/gaze.yaml", "_target_: gaze.Mine")
    for word in ("old", "old", "new"):
        put("site-packages/gaze/part.py", f"WORD = {word!r}")
        assert answer(*toy_run, "--config-dir", "mine", "method=gaze") == word
    assert len(stored()) == records


@pytest.mark.slow
def test_a_list_of_paths_is_known_by_each_files_content(toy_run, user_method, here, monkeypatch):
    def said(*folders):
        paths = ",".join(f"{Path.cwd()}/{folder}/w.txt" for folder in folders)
        return answer(*toy_run, *method, f"method.files=[{paths}]")

    way = DECLARED["listed_files"]._replace(answer="Path(self.files[-1]).read_text()")
    method = user_method("says", says(way, reusable=True), settings=way.settings)
    for name in "ab":
        put(f"{name}/w.txt", name)
    assert [said(*"aba"), said(*"abb")] == ["a", "b"]
    monkeypatch.chdir(here.rename(here.with_name(f"{here.name}-moved")))
    assert (said(*"aba"), len(stored())) == ("a", 2)


@pytest.mark.slow
def test_comments_and_unrelated_files_cost_no_answer(toy_run, user_method, loads):
    source = says(Way("'word'"), reusable=True)
    answer(*toy_run, *user_method("says", source))
    put("mine/unrelated.py", "x = 1")
    reworded = source.replace("yield from ()", '"""Says a word."""\n        yield from (  )  # nothing')
    answer(*toy_run, *user_method("says", reworded))
    for draft in ("first", "second"):
        put("start/notes.txt", draft)
        put("start.py", f"DRAFT = {draft!r}")
        answer(*toy_run, "method=carve", "method.steps=start")
    assert len(loads) == 2


@pytest.mark.slow
def test_a_file_beside_the_weights_and_a_moved_project_cost_no_answer(
    toy_run, user_method, checkpoints, loads, here, monkeypatch
):
    def sweep():
        paths = [f"model.path={Path.cwd()}/model", f"method.file={Path.cwd()}/w.txt"]
        return words(*toy_run, "--config-dir", "mine", "method=baseline,says", *paths)

    way = DECLARED["named_file"]
    user_method("says", says(way, reusable=True), settings=way.settings)
    put("w.txt", "old")
    shutil.copytree(checkpoints("llava", 4), "model")
    first = sweep()
    put("model/notes.txt", "Trained on Monday.")
    put("model/eval_results.json", "{}")
    monkeypatch.chdir(here.rename(here.with_name(f"{here.name}-moved")))
    assert (sweep(), len(loads)) == (first, 1)
    put("model/generation_config.json", Path("model/generation_config.json").read_text() + "\n")
    sweep()
    assert len(loads) == 2


@pytest.mark.slow
def test_a_file_saved_just_after_the_start_is_not_credited_with_the_old_answers(toy_run, user_method):
    saves_itself = "Path(__file__).write_text(Path(__file__).read_text().replace('o' + 'ld', 'new'))"
    method = user_method("says", says(Way("'old'", saves_itself), reusable=True))
    assert [answer(*toy_run, *method) for _ in range(2)] == ["old", "new"]


@pytest.mark.slow
@pytest.mark.parametrize(("file", "said"), [("late.py", "__import__('late').WORD"), ("w.txt", "self.file")])
def test_a_file_saved_while_the_model_loads_stores_nothing(file, said, toy_run, user_method, monkeypatch, caplog):
    from foveate.workers import worker

    load_model = worker.load_model
    monkeypatch.setattr(worker, "load_model", lambda *arguments: put(file, "WORD = 'new'") or load_model(*arguments))
    put(file, "WORD = 'old'")
    method = user_method("says", says(Way(said, fields="file: str"), reusable=True), settings="file: w.txt")
    assert foveate("run", *toy_run, *method) == 1
    assert f"{file} changed after the run started" in caplog.text
    assert not stored()


def in_another_installation(*arguments):
    process = start(*arguments, env=os.environ | {"PYTHONPATH": str(Path("site").resolve())})
    printed = "".join(process.communicate(timeout=120))
    assert process.returncode == 0, printed
    return printed


@pytest.mark.slow
def test_the_key_holds_the_code_that_a_cell_runs_and_the_libraries_versions(toy_run):
    sweep = ["run", "-m", *toy_run, "method=baseline,carve,pai", "limit=1"]
    assert foveate(*sweep) == 0
    first, torch_version = Output().answers, sys.modules["torch"].__version__.partition("+")[0]
    package = shutil.copytree(Path(api.__file__).parent, Path("site/foveate"))

    def append(name, line="EDITED = True"):
        with (package / name).open("a") as file:
            print(line, file=file)

    append("focus.py", "# A comment.")
    for name in ("report/write.py", "models/families/janus.py", "methods/vcd.py", "methods/pai.py"):
        append(name)
    printed = in_another_installation(*sweep, "--dry-run")
    assert [line.split()[-1] for line in printed.splitlines()[1:4]] == ["done", "done", "run"]
    assert "the code of foveate.methods.pai changed" in printed

    append("models/families/llava.py")
    put("site/torch-9.0.dist-info/METADATA", "Name: torch\nVersion: 9.0\n")
    printed = in_another_installation(*sweep, "reuse=any")
    assert (Output().answers, len(stored())) == (first, 3)
    for text in (printed, Path("outputs/run/table.md").read_text(), Path("outputs/run/report.html").read_text()):
        said = " ".join(text.replace("\\", "").split())
        assert "3 of these answers come from other code or versions (torch is now 9.0" in said
        assert "the code of foveate.models.families.llava changed" in said
    assert json.loads(Path("outputs/run/run.json").read_text())["versions"]["torch"].startswith(torch_version)


@pytest.mark.slow
def test_answers_from_the_cpu_are_not_a_gpus(toy_run, gpu, capsys):
    answer(*toy_run)
    gpu()
    on_gpu = ["run", *toy_run, "limit=1", "device=cuda", "dtype=float32"]
    assert foveate(*on_gpu, "--dry-run") == 0
    assert "the device is now cuda, not cpu" in capsys.readouterr().out
    assert foveate(*on_gpu, "reuse=any") == 0
    page = Path("outputs/run/report.html").read_text()
    assert "Wall time on CPU" in page
    assert "GPU time" not in page
    assert json.loads(stored()[0])["hardware"] in page


@pytest.mark.slow
def test_reuse_any_does_not_accept_another_named_file(toy_run, user_method):
    way = DECLARED["named_file"]
    method = user_method("says", says(way), settings=way.settings)
    for word in ("old", "new"):
        put("w.txt", word)
        assert answer(*toy_run, *method, "reuse=any") == word


@pytest.fixture
def vlm(toy_run, here, monkeypatch):
    """A notebook that has loaded a model, and imports from its own folder."""
    Path("mine").mkdir(exist_ok=True)
    monkeypatch.setattr(sys, "path", [*sys.path, str(here), str(here / "mine")])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield api.load("llava-1.5-7b", *toy_run[1:], "limit=1", "max_new_tokens=1", config_dir="mine")
    forget_own_modules(here)


def forget_own_modules(folder):
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(folder)):
            del sys.modules[name]
    importlib.invalidate_caches()


def said_in_notebook(vlm, methods, *overrides):
    vlm.evaluate("custom", methods, "output=outputs/run", *overrides, store="store")
    return [sample["prediction"] for sample in Output().samples]


@pytest.mark.slow
def test_no_way_is_stale_in_a_notebook(vlm, user_method, set_word, here):
    names = write_ways(user_method, WAYS)
    for word in ("old", "new"):
        set_word(word)
        forget_own_modules(here)  # as a notebook's autoreload does
        assert said_in_notebook(vlm, names) == [word] * len(names)


@pytest.mark.slow
def test_what_a_notebook_holds_in_memory_is_never_reused_or_trusted_later(vlm, toy_run, user_method, here):
    import torch

    put("cfg.py", "V = 1\ndef mark(): return '.'")
    put("w.txt", "old")
    way = Way("f'{cfg.V} {cfg.mark()} {self.probe and self.probe.bias.item()} {self.word}'", "import cfg")
    source = says(way._replace(fields=CACHED + "\n    probe: object = None"), reusable=True)
    method = user_method("says", source, settings="file: w.txt")
    importlib.invalidate_caches()
    module, probe = importlib.import_module("says"), torch.nn.Linear(1, 1)
    held = module.Mine("w.txt", probe)
    probe.bias.data.fill_(0)
    assert said_in_notebook(vlm, [held, "says"]) == ["1 . 0.0 old", "1 . None old"]

    module.cfg.V, module.cfg.mark = 2, lambda: "!"
    probe.bias.data.fill_(5)
    assert said_in_notebook(vlm, [held, "says"], "reuse=any") == ["2 ! 5.0 old", "2 ! None old"]
    put("w.txt", "new")
    assert said_in_notebook(vlm, [held, "says"]) == ["2 ! 5.0 old", "2 ! None new"]  # `held` has cached its word

    forget_own_modules(here)
    for reuse in ("any", "exact"):
        assert answer(*toy_run, *method, "max_new_tokens=1", f"reuse={reuse}") == "1 . None new"


@pytest.mark.slow
def test_an_object_of_foveates_own_class_runs_again_too(vlm):
    for count in (1, 2):
        vlm.evaluate("custom", [Pai((1, 2), 0.5)], store="store")
        assert len(stored()) == count


@pytest.mark.slow
def test_a_sessions_patches_to_foveate_and_transformers_count(vlm, monkeypatch):
    layer = type(vlm.model.network.model.multi_modal_projector)
    vlm.evaluate("custom", store="store")
    with monkeypatch.context() as patch:
        patch.setattr("foveate.images.MAX_PIXELS", 10**6)
        vlm.evaluate("custom", store="store")
    for holder, name in ((Question, "ask"), (layer, "extra_repr")):
        with monkeypatch.context() as patch:
            original = getattr(holder, name)
            patch.setattr(holder, name, lambda *arguments, call=original, **more: call(*arguments, **more))
            vlm.evaluate("custom", store="store")
    vlm.evaluate("custom", store="store")
    assert len(stored()) == 4


@pytest.mark.slow
def test_a_model_changed_after_loading_cannot_use_a_store(vlm, toy_run):
    vlm.evaluate("custom", store="store")
    answer(*toy_run, "max_new_tokens=1")
    assert len(stored()) == 1  # Python and the command line share results

    head = vlm.model.network.lm_head
    hook = head.register_forward_hook(lambda module, inputs, output: -output)
    with pytest.raises(api.InputError, match=r"hook.* changed after foveate\.load"):
        vlm.evaluate("custom", ["baseline"], "limit=2", store="store")
    hook.remove()
    head.weight.data[3, 1] += 1
    with pytest.raises(api.InputError, match=r"lm_head\.weight changed after foveate\.load"):
        vlm.evaluate("custom", ["baseline"], "limit=2", "store=store")
    assert len(vlm.evaluate("custom"))
    assert len(stored()) == 1


@pytest.mark.slow
def test_vtis_directions_count_by_their_content(toy_run, checkpoints):
    width = json.loads((checkpoints("llava", 4) / "config.json").read_text())["text_config"]["hidden_size"]
    for name, sign, records in [("a", 1, 1), ("b", 1, 1), ("b", -1, 2)]:
        Directions(name, {"text": np.full((4, width), sign)}).write()
        answer(*toy_run, "method=vti", f"method.directions={name}", "method.vision_strength=0")
        assert len(stored()) == records


@pytest.mark.slow
def test_each_image_of_a_question_and_their_order_count(toy_run):
    for images, records in [("01", 1), ("10", 2), ("12", 3), ("01", 3)]:
        put("questions.jsonl", json.dumps({"image": [f"{n}.png" for n in images], "question": "Which?", "answer": "a"}))
        answer(*toy_run)
        assert len(stored()) == records
