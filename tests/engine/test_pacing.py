import pytest

from ferrule.engine.pacing import Pacer


@pytest.mark.parametrize(("two_rows", "pays"), [(0.0155, True), (0.022, False)], ids=["dense", "experts"])
def test_an_unlikely_draft_pays_only_where_a_second_row_is_cheap(two_rows, pays):
    pacer = Pacer(512)
    for _ in range(9):
        pacer.record(200, 0.4)
        for rows, seconds in [(1, 0.015)] * 9 + [(2, two_rows)]:
            pacer.record(rows, seconds)
    assert pacer.draft_pays(0.2, 1, 1, 1) == pays
    assert pacer.draft_pays(0.7, 1, 1, 1)
