"""Whatever can change an answer is part of its key, and nothing else is."""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from cli_runs import Output, foveate, start, stored

import foveate as api
from foveate.methods.base import Question
from foveate.store import sources

SAYS = """
{imports}

@dataclass(frozen=True)
class Mine(foveate.Method):
    {fields}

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
# Each case has the method's parts, its settings, and a file whose WORD the method ends up saying.
CASES = {
    "helper in the working folder": ({"imports": "import helper", "answer": "helper.WORD"}, "", "helper.py"),
    "package's __init__": ({"imports": "import pack.part", "answer": "pack.WORD"}, "", "pack/__init__.py"),
    "import inside a function": ({"answer": "__import__('helper').WORD"}, "", "helper.py"),
    "module that a setting names": (
        {"fields": "use: str", "answer": "__import__(self.use).WORD"},
        "use: helper",
        "helper.py",
    ),
    "file that a setting names": (
        {"fields": "file: str", "answer": "Path(self.file).read_text()"},
        "file: w.txt",
        "w.txt",
    ),
    "file that the code names": ({"answer": "Path('w.txt').read_text()"}, "", "w.txt"),
    "file read on import": ({"imports": "WORD = Path('w.txt').read_text()", "answer": "WORD"}, "", "w.txt"),
    "file that only C opens": ({"imports": C_READER, "answer": "read('w.txt')"}, "", "w.txt"),
    "folder that only C opens": ({"imports": C_READER, "answer": "read(f'words/{1}.txt')"}, "", "words/1.txt"),
    "hidden file": ({"answer": "Path('.cache/w.txt').read_text()"}, "", ".cache/w.txt"),
    "module with a computed name": ({"answer": "__import__('hel' + 'per').WORD"}, "", "helper.py"),
    "module that is run by its path": (
        {"imports": "import runpy", "answer": "runpy.run_path('hel' + 'per.py')['WORD']"},
        "",
        "helper.py",
    ),
    "setting called source": (
        {"imports": "import near", "fields": "source: str", "answer": "near.WORD"},
        "source: x",
        "mine/near.py",
    ),
}


def says(imports="", fields="", answer=""):
    return SAYS.format(imports=imports, fields=fields, answer=answer)


def put_word(name, word):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(f"WORD = {word!r}\n" if name.endswith(".py") else word)


def answer(*overrides):
    assert foveate("run", *overrides, "limit=1") == 0
    return Output().samples[0]["prediction"]


@pytest.mark.parametrize("case", CASES)
def test_an_edit_is_never_served_stale(case, toy_run, user_method, caplog):
    parts, settings, file = CASES[case]
    method = user_method("says", says(**parts), settings=settings)
    put_word("pack/part.py", "")
    put_word(file, "old")
    assert answer(*toy_run, *method) == "old"
    put_word(file, "new")
    assert answer(*toy_run, *method) == "new"
    (reason,) = (line for line in caplog.messages if " again: " in line)
    assert any(name in reason for name in ("helper", "pack", "method.file", "w.txt", "words", "near"))


def test_an_environment_variable_and_a_file_that_appears_count(toy_run, user_method, monkeypatch):
    method = user_method("says", says("import os", answer="os.getenv('WORD', '') + str(Path('flag.txt').exists())"))
    assert answer(*toy_run, *method) == "False"
    monkeypatch.setenv("WORD", "new")
    assert answer(*toy_run, *method, "reuse=any") == "newFalse"
    Path("flag.txt").touch()
    assert answer(*toy_run, *method) == "newTrue"


def test_a_module_that_patches_foveate_cannot_spoil_the_baseline(toy_run, user_method, monkeypatch, caplog):
    monkeypatch.setattr(Question, "ask", Question.ask)  # so that it is put back
    patch = "ask = foveate.Question.ask\nfoveate.Question.ask = lambda *arguments, **more: ask(*arguments, **more)"
    folder = user_method("says", says(patch, answer="'mine'"))[:2]
    assert foveate("run", "-m", *toy_run, *folder, "method=baseline,says", "limit=1") == 1
    assert "says replaces foveate.methods.base.Question.ask for every cell" in caplog.text
    assert [json.loads(line)["prediction"] for line in stored()] == ["mine"]


def test_a_factory_is_part_of_the_key(toy_run, user_method):
    for alpha, records in ((0.5, 1), (2.0, 2)):
        source = f"from foveate.methods.pai import Pai\ndef make(): return Pai((1, 2), {alpha})"
        answer(*toy_run, *user_method("factory", source, target="make"))
        assert len(stored()) == records


def test_comments_logs_and_unrelated_files_are_not(toy_run, user_method, loads):
    source = says(answer="str(Path('log.txt').write_text(question.text))")
    answer(*toy_run, *user_method("says", source))
    Path("mine/unrelated.py").write_text("x = 1")
    Path("log.txt").write_text("edited")
    reworded = source.replace("yield from ()", '"""Says a number."""\n        yield from (  )  # nothing')
    answer(*toy_run, *user_method("says", reworded))
    assert len(loads) == 1


def test_a_setting_may_name_a_log_or_share_its_word_with_a_folder(toy_run, user_method, loads):
    source = says(fields="log: str", answer="str(Path(self.log).write_text(question.text))")
    Path("log.txt").touch()
    assert answer(*toy_run, *user_method("says", source, settings="log: log.txt"))
    for draft in ("first", "second"):
        put_word("start/notes.txt", draft)
        answer(*toy_run, "method=carve", "method.steps=start")
    assert len(loads) == 2


def test_a_file_saved_just_after_the_start_is_not_credited_with_the_old_answers(toy_run, user_method):
    saves_itself = "Path(__file__).write_text(Path(__file__).read_text().replace('o' + 'ld', 'new'))"
    method = user_method("says", says(imports=saves_itself, answer="'old'"))
    assert [answer(*toy_run, *method) for _ in range(2)] == ["old", "new"]


@pytest.mark.parametrize(
    ("file", "said"), [("late.py", "__import__('late').WORD"), ("w.txt", "Path(self.file).read_text()")]
)
def test_a_file_saved_while_the_model_loads_stores_nothing(file, said, toy_run, user_method, monkeypatch, caplog):
    from foveate.workers import worker

    load_model = worker.load_model
    monkeypatch.setattr(worker, "load_model", lambda *arguments: put_word(file, "new") or load_model(*arguments))
    put_word(file, "old")
    method = user_method("says", says(fields="file: str", answer=said), settings="file: w.txt")
    assert foveate("run", *toy_run, *method) == 1
    assert f"{file} changed after the run started" in caplog.text
    assert not stored()


def in_another_installation(*arguments):
    process = start(*arguments, env=os.environ | {"PYTHONPATH": str(Path("site").resolve())})
    printed = "".join(process.communicate(timeout=120))
    assert process.returncode == 0, printed
    return printed


def test_built_in_code_and_library_versions_are_part_of_the_key(toy_run):
    sweep = ["run", "-m", *toy_run, "method=baseline,carve,pai", "limit=1"]
    assert foveate(*sweep) == 0
    first, torch_version = Output().answers, sys.modules["torch"].__version__.partition("+")[0]
    package = shutil.copytree(Path(api.__file__).parent, Path("site/foveate"))

    def append(name, line):
        with (package / name).open("a") as file:
            print(line, file=file)

    append("focus.py", "# A comment.")
    append("report/write.py", "EDITED = True")
    append("methods/pai.py", "EDITED = True")
    printed = in_another_installation(*sweep, "--dry-run")
    assert [line.split()[-1] for line in printed.splitlines()[1:4]] == ["done", "done", "run"]
    assert "pai standard custom again: the code of foveate.methods.pai changed" in printed

    append("focus.py", "EDITED = True")
    Path("site/torch-9.0.dist-info").mkdir()
    Path("site/torch-9.0.dist-info/METADATA").write_text("Name: torch\nVersion: 9.0\n")
    printed = in_another_installation(*sweep, "reuse=any")
    assert (Output().answers, len(stored())) == (first, 3)
    for text in (printed, Path("outputs/run/table.md").read_text(), Path("outputs/run/report.html").read_text()):
        said = " ".join(text.replace("\\", "").split())
        assert "3 of these answers come from other code or versions (torch is now 9.0" in said
        assert "the code of foveate.focus changed" in said
    assert json.loads(Path("outputs/run/run.json").read_text())["versions"]["torch"].startswith(torch_version)


def test_answers_from_the_cpu_are_not_a_gpus(toy_run, gpu, capsys):
    answer(*toy_run)
    gpu()
    on_gpu = ["run", *toy_run, "limit=1", "device=cuda", "dtype=float32"]
    assert foveate(*on_gpu, "--dry-run") == 0
    assert "again: the device is now cuda, not cpu" in capsys.readouterr().out
    assert foveate(*on_gpu, "reuse=any") == 0
    page = Path("outputs/run/report.html").read_text()
    assert "Wall time on CPU" in page
    assert "GPU time" not in page
    assert json.loads(stored()[0])["hardware"] in page


def test_reuse_any_does_not_accept_other_data(toy_run, user_method):
    method = user_method("says", says(fields="file: str", answer="Path(self.file).read_text()"), settings="file: w.txt")
    for word in ("old", "new"):
        put_word("w.txt", word)
        assert answer(*toy_run, *method, "reuse=any") == word


@pytest.fixture
def vlm(toy_run, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield api.load("llava-1.5-7b", *toy_run[1:], "limit=1", "max_new_tokens=1")
    sys.modules.pop("says", None)


def test_a_live_session_never_stores_old_code_under_the_new_files_key(vlm, toy_run, user_method):
    method = user_method("says", says(answer="'old'"))
    sys.path.append(str(Path("mine").resolve()))
    held = __import__("says").Mine()
    user_method("says", says(answer="'new'"))
    vlm.evaluate("custom", [held], store="store")
    del sys.modules["says"]
    assert answer(*toy_run, *method) == "new"


def test_a_module_that_the_user_imported_is_watched_too(vlm, user_method, monkeypatch):
    monkeypatch.setattr("foveate.store.sources._process_start", time.time)  # as if Python had just started
    user_method("says", says(imports="WORD = Path('w.txt').read_text()\nMARK = '!'", answer="WORD + MARK"))
    sys.path.append(str(Path("mine").resolve()))
    put_word("w.txt", "old")
    module = __import__("says")
    for _ in range(2):
        vlm.evaluate("custom", [module.Mine()], store="store")
    module.MARK = "?"
    vlm.evaluate("custom", [module.Mine()], store="store")
    del sys.modules["says"]
    put_word("w.txt", "new")
    vlm.evaluate("custom", [__import__("says").Mine()], store="store")
    assert sorted(json.loads(line)["prediction"] for line in stored()) == ["new!", "old!", "old?"]


def test_a_sessions_edits_to_variables_and_functions_count(vlm, user_method):
    header = "WORDS = {'first': 'a'}\nMARKS = list('b')\ndef end(): return 'c'"
    user_method("says", says(header, answer="WORDS['first'] + MARKS[0] + end()"))
    sys.path.append(str(Path("mine").resolve()))
    module = sources.import_module("says")
    edits = ["pass", "WORDS['first'] = 'A'", "MARKS[0] = 'B'", "pass", "end = lambda: 'C'", "end = lambda: 'D'"]
    for edit in edits:
        exec(edit, vars(module))
        vlm.evaluate("custom", [module.Mine()], store="store")
    assert sorted(json.loads(line)["prediction"] for line in stored()) == ["ABC", "ABD", "ABc", "Abc", "abc"]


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


def test_arrays_in_a_method_object_count_in_full(vlm, user_method):
    user_method("says", says(fields="values: object", answer="str(self.values[1000])"))
    sys.path.append(str(Path("mine").resolve()))
    for value in (1, 2):
        values = np.zeros(2000)
        values[1000] = value
        vlm.evaluate("custom", [__import__("says").Mine(values)], store="store")
    assert sorted(json.loads(line)["prediction"] for line in stored()) == ["1.0", "2.0"]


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
