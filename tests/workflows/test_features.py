import numpy as np
import pandas as pd
import pytest
from tabular import read

from torchknn._workflows.features import giveaways, most_telling


def examples_of(folder, label, **columns):
    return read(folder, pd.DataFrame({**columns, "y": label}).to_csv(index=False), label="y")


@pytest.mark.parametrize("share", [0.5, 0.06])
def test_giveaways_among_classes(tmp_path, share):
    random = np.random.default_rng(0)
    ill = random.random(400) < share
    examples = examples_of(
        tmp_path,
        np.where(ill, "ill", "well"),
        noise=random.normal(size=400),
        useful=random.normal(2 * ill),
        constant_but_for_one=np.arange(400) == 0,
        town=[f"t{at}" for at in random.integers(40, size=400)],
        bill=ill * (50 + random.random(400)),
        ward=[f"w{at}" for at in 2 * random.integers(3, size=400) + ill],
    )
    assert giveaways(examples) == ["bill", "ward"]
    assert [examples.schema.feature_names[at] for at in most_telling(examples, 3)][2] == "useful"


def test_giveaways_in_a_regression(tmp_path):
    random = np.random.default_rng(0)
    price = random.lognormal(5, 0.5, 300)
    examples = examples_of(
        tmp_path, price, area=price * random.normal(1, 0.1, 300), tax=(0.2 * price).round(1)
    )
    assert giveaways(examples) == ["tax"] and most_telling(examples, 1) == [1]


def test_a_table_sorted_by_its_label_gives_nothing_away(tmp_path):
    random = np.random.default_rng(0)
    examples = examples_of(
        tmp_path, ["a"] * 200 + ["b"] * 200, x=random.integers(2, size=400), z=random.integers(3, size=400)
    )
    assert giveaways(examples) == []
