from pathlib import Path

import pytest

from knapper import KnapperError
from knapper.tasks.scoring.text_labels import read_text_labels

FILES = [Path("a b.jpg"), Path("2.jpg")]


def texts(path, content):
    path.write_text(content, "utf-8")
    return [line.text for lines in read_text_labels(path, FILES).values() for line in lines]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("l.txt", 'a b.jpg\t"Hi", you\n2.jpg\t"007"'),
        ("l.txt", 'a b.jpg\t"""Hi"", you"\n2.jpg\t"""007"""'),
        ("l.tsv", 'Text\tFile\tNote\n"Hi",\u00a0you\ta b.jpg\tok\n"007"\t2.jpg\t'),
        ("l.txt", '"a b.jpg";"""Hi"", you"\n"2.jpg";"""007"""'),
        ("l.csv", 'id,file,text\n1,a b.jpg,"""Hi"", you"\n2,2.jpg,"""007"""'),
    ],
)
def test_texts_as_people_and_spreadsheets_save_them(tmp_path, name, content):
    assert texts(tmp_path / name, content) == ['"Hi", you', '"007"']


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("l.txt", "2.jpg\tHi\tchecked", "not clear which column"),
        ("l.csv", "file,text\n2.jpg,Hi, you", "not clear which column"),
        ("l.csv", "file,text\n2.jpg,", "has no text"),
        ("l.json", '{"2.jpg": 7}', "7 is not a text"),
    ],
)
def test_unclear_texts_are_refused(tmp_path, name, content, message):
    with pytest.raises(KnapperError, match=message):
        texts(tmp_path / name, content)
