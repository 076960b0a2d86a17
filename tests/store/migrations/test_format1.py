"""What an earlier Runback stored opens whole. The samples are described in `fixtures/format1/make.py`."""

import json

import pytest
from fixtures.format1 import samples

from runback import replay

EXPECTED = json.loads((samples.HERE / "expected.json").read_text())


@pytest.mark.parametrize("name", samples.NAMES)
def test_a_sample_reads_as_it_did_when_it_was_written(name, tmp_path):
    found = samples.read(samples.opened(name, tmp_path))

    assert found["runs"]
    for part, rows in EXPECTED[name].items():
        assert len(found[part]) == len(rows), part
        for row, expected in zip(found[part], rows, strict=True):
            for column, value in expected.items():  # a view may gain columns
                wanted = pytest.approx(value) if isinstance(value, float) else value
                assert row[column] == wanted, (part, row.get("run_id"), column)


def test_an_old_store_can_be_replayed_marked_and_erased(tmp_path):
    store = samples.opened("store", tmp_path)
    first, second, third = store.select(conversation="c7")
    [request] = [row["request"] for row in EXPECTED["store"]["exchanges"] if row["run_id"] == third]

    assert store.forget(first) == [first]
    assert store.prune(second) == [second]
    assert store.mark(third, "failed").status == "failed"
    assert replay.as_request(third, "anthropic", store=store).request == request
