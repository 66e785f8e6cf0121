import contextlib
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from saved_files import FORMS, TEXT_FORMS, save, workbook

import desim as ds

pytestmark = pytest.mark.filterwarnings("ignore::desim.errors.DesimWarning")

PATIENTS = """age,income,smoker,hospital,label
34,1200.5,yes,Oslo,ill
51,980.25,no,Zürich,well
29,3100.75,no,Oslo,well
63,2050.5,yes,Zürich,ill
"""
RAW = {"test_share": 0, "standardize": False}
FEATURES = [[34, 1200.5, 0, 1], [51, 980.25, 1, 0], [29, 3100.75, 1, 0], [63, 2050.5, 0, 1]]


def assert_patients(data):
    assert data.features.tolist() == FEATURES
    assert [data.classes[target] for target in data.targets] == ["ill", "well", "well", "ill"]
    assert data.owners.tolist() == ["Oslo", "Zürich", "Oslo", "Zürich"]


@pytest.mark.parametrize("form", FORMS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    assert_patients(ds.read_data(save(tmp_path, FORMS[form](PATIENTS)), owner="Hospital", **RAW))


def test_pandas_parquet_and_a_saved_index_agree_with_the_text(tmp_path):
    frame = pd.read_csv(save(tmp_path, PATIENTS))
    frame.to_parquet(tmp_path / "table")
    frame.to_csv(tmp_path / "indexed.csv")
    assert_patients(ds.dataset(frame, owner="hospital", **RAW))
    assert_patients(ds.dataset(frame.iloc[:, :3], frame.label, owner=frame.hospital, **RAW))
    assert_patients(ds.read_data(tmp_path / "table", owner="hospital", **RAW))
    with pytest.warns(ds.DesimWarning, match="first column has no name"):
        assert_patients(ds.read_data(tmp_path / "indexed.csv", owner="hospital", **RAW))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("980.25", "", r"line 3: the column 'income' has no value"),
        ("980.25", "n/a", r"line 3: the column 'income' has no value"),
        ("980.25", "98O.25", r"line 3: '98O.25' in the column 'income' is not a plain number"),
        ("980.25", "inf", r"line 3: the column 'income' is infinite"),
        ("980.25", "980,25", r"line 3: 6 values, where other rows have 5"),
        ("980.25,", "", r"line 3: 4 values"),
        ("980.25", '"980,25"', r"line 3: '980,25' has a decimal comma, but there are decimal points"),
        ("980.25", '"980.25', r"line 3: a quotation mark is never closed"),
        ("no,Oslo,well", "no,Oslo,Well", r"line 4: 'Well' .* differs from 'well'"),
        ("no,Oslo,well", "no,Oslo,", r"line 4: the column 'label' has no value"),
        ("income", "age", r"2 columns are called 'age'"),
        ("Zürich,ill\n", "Zürich,ill\n177,7332,,,Total\n", r"line 6: 'Total' looks like a row of totals"),
        (PATIENTS, "weight,label\n70 kg,a\n81 kg,b\n", r"line 2: '70 kg' .* not a plain number"),
        (PATIENTS, "x;label\n1,234;a\n2,500;b\n", r"line 2: '1,234' may have a decimal comma or a thousands comma"),
        (PATIENTS, "x,label\n", "no records"),
        (PATIENTS, " \n", "is empty"),
        (PATIENTS, "PK\x03\x04", "spreadsheet"),
        (PATIENTS, '{"user_data": {"al": {"x": [[1], [2]], "y": [0]}}}', "not LEAF's JSON"),
        (PATIENTS, '{"user_data": {"al": {"x": ["to be"], "y": ["e"]}}}', "must be real numbers"),
        (PATIENTS, "PAR1 and no more", "not a whole Parquet file"),
        (PATIENTS, "1 1:0.5\n0 2:1\n1 3:1 2:4\n0 1:1\n", "line 3: not a LIBSVM record"),
    ],
)
def test_a_damaged_or_ambiguous_file_is_refused_with_its_line(tmp_path, old, new, message):
    with pytest.raises(ds.DesimError, match=message):
        ds.read_data(save(tmp_path, PATIENTS.replace(old, new)))


@pytest.mark.parametrize(("decimal", "first"), [(",", 1.234), (".", 1234)])
def test_the_user_settles_an_ambiguous_comma(tmp_path, decimal, first):
    assert ds.read_data(save(tmp_path, "x;y\n1,234;a\n2,500;b\n"), decimal=decimal, **RAW).features[0, 0] == first


def test_gaps_are_dropped_or_filled_only_on_request(tmp_path):
    path = save(tmp_path, "x,label\n1,a\n,b\n5,b\n")
    with pytest.warns(ds.DesimWarning, match="left out 1 of 3"):
        assert ds.read_data(path, missing="drop", **RAW).features.tolist() == [[1], [5]]
    assert ds.read_data(path, missing="fill", **RAW).features.tolist() == [[1], [3], [5]]


def test_labels_and_owners_keep_their_spelling(tmp_path):
    data = ds.read_data(save(tmp_path, "x,who,label\n1,007,None\n2,7,NA\n3,07,mild\n"), owner="who", **RAW)
    assert (data.classes, data.owners.tolist()) == (("NA", "None", "mild"), ["007", "7", "07"])


@pytest.mark.filterwarnings("error")
def test_only_guesses_are_warned_of(tmp_path):
    path = save(tmp_path, "1,2,3\n4,5,6.5\n")
    with pytest.warns(ds.DesimWarning) as caught:
        data = ds.read_data(path, **RAW)
    assert ["read as a record" in str(caught[0].message), "as the target" in str(caught[1].message)] == [True, True]
    assert (data.classes, data.targets.tolist()) == (None, [3, 6.5])
    assert ds.read_data(path, header=False, target=0, task="regression", **RAW).targets.tolist() == [1, 4]


def test_a_column_of_names_is_not_turned_into_hundreds_of_features():
    frame = pd.DataFrame({"name": [f"person {n}" for n in range(40)], "x": range(40), "label": ["a", "b"] * 20})
    with pytest.raises(ds.DesimError, match="'name' holds 40 different texts"):
        ds.dataset(frame)
    assert ds.dataset(frame, ignore="name").features.shape == (32, 1)


def test_the_test_set_is_stratified_and_scaled_by_the_training_set_alone():
    x, labels = np.random.default_rng(0).normal(5, 3, (200, 2)), np.repeat(["rare", "usual"], [20, 180])
    raw, scaled = ds.dataset(x, labels), ds.dataset(x, labels, standardize=True)
    assert np.bincount(raw.test_targets).tolist() == [4, 36]
    assert sorted(np.concatenate([raw.features, raw.test_features]).tolist()) == sorted(x.tolist())
    expected = (raw.test_features - raw.features.mean(axis=0)) / raw.features.std(axis=0)
    np.testing.assert_allclose(scaled.test_features, expected)


def test_every_owner_keeps_a_training_record_and_numbers_sort_as_numbers():
    data = ds.dataset(np.arange(12.0), np.arange(12) / 7, owner=np.arange(12).astype(str), test_share=0.5)
    shares = ds.ByOwner().divide(data, [str(client) for client in range(12)], seed=0)
    assert [data.features[rows].item() for rows in shares] == list(range(12))


def test_libsvm_files_share_their_columns_and_classes(tmp_path):
    train, test = save(tmp_path, "+1 1:0.5 3:2\r\n-1 2:1 # note\r\n", "a"), save(tmp_path, "-1 4:7\n", "a.t")
    data = ds.read_data(train, test=test)
    assert (data.features.tolist(), data.test_features.tolist()) == ([[0.5, 0, 2, 0], [0, 1, 0, 0]], [[0, 0, 0, 7]])
    assert (data.classes, data.targets.tolist(), data.test_targets.tolist()) == (("-1", "1"), [1, 0], [0])


def test_a_test_table_may_order_its_columns_differently(tmp_path):
    data = ds.read_data(save(tmp_path, "x,label\n1,a\n3,b\n"), test=save(tmp_path, "label,x\nb,4\n", "test.csv"))
    assert (data.test_features.tolist(), data.test_targets.tolist()) == ([[2]], [1])


@pytest.mark.parametrize("form", FORMS)
def test_words_that_recur_are_a_record_and_no_header(tmp_path, form):
    records = "wet,cold,stay\ndry,warm,go\nwet,warm,go\ndry,cold,stay\n"
    with pytest.warns(ds.DesimWarning, match="taken as a record; header="):
        assert ds.read_data(save(tmp_path, FORMS[form](records)), **RAW).targets.tolist() == [1, 0, 0, 1]
    assert ds.read_data(save(tmp_path, FORMS[form]("sky,air,plan\n" + records)), **RAW).targets.tolist() == [1, 0, 0, 1]


def test_a_test_file_may_end_its_labels_with_a_full_stop(tmp_path):
    train, test = save(tmp_path, "1, <=9K\n3, >9K\n"), save(tmp_path, "|a remark\n4, >9K.\n0, <=9K.\n", "test")
    with pytest.warns(ds.DesimWarning, match="full stop"):
        data = ds.read_data(train, test=test)
    assert (data.classes, data.test_targets.tolist()) == (("<=9K", ">9K"), [1, 0])


@pytest.mark.parametrize(("ignore", "features"), [("note", [[1], [2]]), (2, [[5, 1], [6, 2]])])
def test_a_name_may_repeat_where_it_is_not_used(tmp_path, ignore, features):
    path = save(tmp_path, "note,x,note,label\n5,1,7,a\n6,2,8,b\n")
    assert ds.read_data(path, ignore=ignore, **RAW).features.tolist() == features


def test_an_error_in_a_workbook_is_no_gap(tmp_path):
    book = workbook(cover=[["May"]], records=[["x", "label"], [1, "a"], ["#DIV/0!", "b"], [2, "b"]])
    with pytest.raises(ds.DesimError, match="line 3: '#DIV/0!'"):
        ds.read_data(save(tmp_path, book), sheet="records", missing="fill")


LEAF = {
    "users": ["zoe", "al"],
    "user_data": {"al": {"x": [[5, 6]], "y": [0]}, "zoe": {"x": [[1, 2], [3, 4]], "y": [0, 1]}},
}


@pytest.mark.parametrize("form", TEXT_FORMS)
def test_leafs_users_own_their_records(tmp_path, form):
    test = save(tmp_path, json.dumps({"user_data": {"al": {"x": [[7, 8]], "y": [1]}}}), "test.json")
    data = ds.read_data(save(tmp_path, FORMS[form](json.dumps(LEAF, indent=1))), test=test)
    assert (data.features.tolist(), data.targets.tolist()) == ([[1, 2], [3, 4], [5, 6]], [0, 1, 0])
    assert (data.owners.tolist(), data.test_features.tolist()) == (["zoe", "zoe", "al"], [[7, 8]])


def test_what_cannot_fit_in_memory_is_refused_before_it_is_read(tmp_path):
    with pytest.raises(ds.DesimError, match="GB of memory"):
        ds.read_data(save(tmp_path, "1 2000000000:1\n0 1:1\n" * 500))
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(1 << 40)  # A hole, which takes no space.
    with pytest.raises(ds.DesimError, match="GB of memory"):
        ds.read_data(tmp_path / "huge.csv")


def test_a_torch_dataset_keeps_its_shape():
    import torch

    images = torch.arange(24.0).reshape(6, 1, 2, 2)
    source = torch.utils.data.TensorDataset(images, torch.tensor([0, 1, 2] * 2))
    data = ds.dataset(source, test=torch.utils.data.Subset(source, [1]))
    np.testing.assert_array_equal(data.features, images)
    assert (data.classes, data.test_targets.tolist()) == (("0", "1", "2"), [1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones((3, 2)),), "has no targets"),
        ((np.ones((3, 2)), [0, 1]), "one value for each of 3 records"),
        ((np.ones((3, 2)), np.eye(3)), "argmax"),
        (([[1.0], [np.nan]], [0, 1]), "record 1 .* NaN"),
        (([[1], [2, 3]], [0, 1]), "same shape"),
        (([[1], [2]], ["a", None]), "no value for record 1"),
        (([[1], [2]], ["a", "a"]), "nothing to learn"),
        (("table.csv",), "read_data"),
    ],
)
def test_bad_arrays_are_refused(arguments, message):
    with pytest.raises(ds.DesimError, match=message):
        ds.dataset(*arguments)


PIECES = ["0", "1", "2.5", "20", "-1", "a", "b", "src", "dst", "ms", "NA", "1:2", "#", '"', " ", ";", "\t", *",,,\n\n"]


@settings(max_examples=150, deadline=None, database=None, derandomize=True)
@given(st.lists(st.sampled_from(PIECES), max_size=40))
def test_any_text_is_read_or_refused_without_a_traceback(tmp_path_factory, pieces):
    path = save(tmp_path_factory.getbasetemp(), "".join(pieces), "any.csv")
    with contextlib.suppress(ds.DesimError):
        assert np.isfinite(ds.read_data(path).features).all()
    with contextlib.suppress(ds.DesimError):
        assert ds.read_network(path).clients > 1
