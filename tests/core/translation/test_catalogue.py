"""The catalogue against the source. `python -m scripts.messages` mends what these find."""

import re

import pytest

from knapper.core.translation import translate
from knapper.core.translation.template import placeholders
from scripts.messages import cpp_source, po_file, python_source
from scripts.messages.__main__ import add
from scripts.messages.sources import messages, shape


@pytest.fixture(scope="module")
def entries():
    return po_file.read()


def test_every_message_has_a_translation_and_none_is_obsolete(entries):
    used = {shape(english): (english, path) for english, path in messages().items()}
    assert [each for key, each in used.items() if key not in entries] == []
    assert [e.english for key, e in entries.items() if key not in used and not e.is_assembled] == []


def test_translations_keep_placeholders_flags_and_code(entries):
    found = {e.english: po_file.disagreement(e.english, e.chinese) for e in entries.values()}
    assert {english: problem for english, problem in found.items() if problem} == {}
    assert all(entry.chinese for entry in entries.values())


def test_each_message_is_found_from_its_text(entries):
    def bare(text):
        return re.sub(r"[ 。]", "", text)

    wrong = {}
    for entry in entries.values():
        values = {name: f"v{n}_{len(name)}" for n, name in enumerate(placeholders(entry.english))}
        found = translate(entry.english.format_map(values), "zh")
        only_joins = not re.search("[A-Za-z]", entry.english.format_map(dict.fromkeys(values, "")))
        if bare(found) != bare(entry.chinese.format_map(values)) and not only_joins:
            wrong[entry.english] = found
    assert wrong == {}


def test_python_messages_are_extracted_sentence_by_sentence():
    source = '''
def check(layer, count, line):
    """Not for users."""
    ending = "s" if count != 1 else ""
    if "a line of a log" in line:
        raise ValueError(f"'{layer.name}' has {count:,} input{ending}. Remove " + "one.")
'''
    assert set(python_source.templates(source)) == {
        "'{layer_name}' has {count} input.",
        "'{layer_name}' has {count} inputs.",
        "Remove one.",
    }


def test_cpp_messages_are_extracted():
    source = """
    // "not a message"
    require(size > 0, "it is empty");
    reject(std::string(first ? "the input" : "the output") + " has " + std::to_string(size) +
           " bytes. Convert "
           "it again");
    """
    assert set(cpp_source.templates(source)) == {
        "it is empty",
        "the input has {size} bytes.",
        "the output has {size} bytes.",
        "Convert it again",
    }


def test_adding_merges_a_good_list_and_refuses_a_bad_one(tmp_path, monkeypatch):
    monkeypatch.setattr(po_file, "CHINESE", tmp_path / "zh_CN.po")
    po_file.write({})
    pairs = tmp_path / "pairs.txt"
    pairs.write_text("# a.py\nGive --mean for {name}.\n= 请为 {name} 指定 --mean。\n", "utf-8")
    add(pairs, assembled=False)
    for bad in ("= 请指定 --mean。", "= 请为 {name} 指定 --std。", "= ", ""):
        pairs.write_text(f"Give --mean for {{name}}.\n{bad}\n", "utf-8")
        with pytest.raises(SystemExit, match="Give --mean"):
            add(pairs, assembled=False)
    assert [each.chinese for each in po_file.read().values()] == ["请为 {name} 指定 --mean。"]
