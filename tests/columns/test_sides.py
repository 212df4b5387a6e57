import pandas as pd
import pytest

from convexmtl.columns.sides import join, side_tables

ROWS = pd.DataFrame({"shop": [7, 9, 7, 8], "size": [1, 2, 3, 4]}, index=[5, 5, 6, 2])
SHOPS = pd.DataFrame({"shop": ["8", "7", "10"], "size": [80.0, 70.0, 100.0], "town": ["a", "b", "c"]})


def test_attributes_follow_the_label_however_it_is_stored():
    joined = join(ROWS, side_tables({"shop": SHOPS}, ROWS))
    assert list(joined) == ["shop", "size", "shop.size", "town"]
    assert joined["shop.size"].fillna(-1).tolist() == [70, -1, 70, 80]
    assert joined.index.tolist() == [5, 5, 6, 2]


def test_labels_that_the_table_lacks():
    (side,) = side_tables({"shop": SHOPS.set_index("shop")}, ROWS)
    assert side.at([10.0])["town"].tolist() == ["c"]
    with pytest.warns(UserWarning, match="lacks 1 label.*such as 9"):
        side.check_covers(ROWS["shop"], fitting=True)
    with pytest.raises(ValueError, match="none of the labels"):
        side.check_covers(ROWS["size"], fitting=True)
