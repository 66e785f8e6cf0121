import gzip

import pytest

import desim as ds

VERSE = "Où est la clé?\n```\nSous le pot, près du mur.\n" * 20


def spelled(data, rows):
    return "".join(data.classes[token] for token in rows.ravel())


@pytest.mark.filterwarnings("ignore:.*Windows-1252")
@pytest.mark.parametrize(
    "content",
    [
        VERSE.encode(),
        VERSE.replace("\n", "\r\n").encode("utf-8-sig"),
        VERSE.encode("utf-16"),
        VERSE.encode("cp1252"),
        gzip.compress(VERSE.encode()),
    ],
)
def test_records_spell_the_text_and_targets_are_one_ahead(tmp_path, content):
    (tmp_path / "verse.txt").write_bytes(content)
    data = ds.text(tmp_path / "verse.txt", context=8)
    assert (data.features.shape, data.test_targets.shape) == ((100, 8), (12, 8))
    assert spelled(data, data.features) + spelled(data, data.test_features) == VERSE[:896]
    assert spelled(data, data.targets) + spelled(data, data.test_targets) == VERSE[1:897]
    assert data.classes == tuple(sorted(set(VERSE)))
    assert not data.breaches


def test_the_built_in_text_is_always_the_same():
    data = ds.text()
    assert spelled(data, data.features[0]) == "The Kestrel lost a sail in the rain, eight miles west of Elsport"


def test_a_rare_character_voids_a_proof_unless_the_alphabet_is_given(tmp_path):
    (file := tmp_path / "text.txt").write_text("abba" * 10 + "z" + "abba" * 10)
    assert "'z'" in ds.text(file, 4).breaches[0]
    listed = ds.text(file, 4, alphabet="zyba")
    assert (listed.breaches, listed.features[0].tolist()) == ((), [3, 2, 2, 3])


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (b"", {}, "0 characters, too few"),
        (b"short", {}, "smaller context"),
        (b"a" * 999, {}, "one character"),
        (b"abc" * 99, {"alphabet": "ab"}, "lacks: 'c'"),
        (b"abc" * 99, {"alphabet": "abca"}, "'a' twice"),
        (b"abc" * 99, {"context": 0}, "context"),
        (b"\x89PNG\0\0\0\x81" * 99, {}, "not (plain )?text"),
    ],
)
def test_what_is_no_usable_text_is_refused(tmp_path, content, options, cause):
    (tmp_path / "text.txt").write_bytes(content)
    with pytest.raises(ds.DesimError, match=cause):
        ds.text(tmp_path / "text.txt", **options)
