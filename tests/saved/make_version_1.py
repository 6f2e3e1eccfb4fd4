"""Write the files beside this script. Run it with commit 3529d9e installed, which has format version 1."""

import json
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import torchknn
from torchknn.sklearn import KNeighborsClassifier, KNeighborsRegressor

here = Path(__file__).parent
random = np.random.default_rng(0)
rows = pd.DataFrame(random.integers(4, size=(40, 3)).astype(np.float32), columns=["a", "b", "c"])
queries = pd.DataFrame(random.integers(8, size=(12, 3)) / 2, columns=["a", "b", "c"])
labels, targets = np.array(["x", "y", "z"])[random.integers(3, size=40)], random.normal(size=(40, 2))
weights = random.integers(3, size=40).astype(float)

classifier = torchknn.KNNClassifier(4, 1, weights="distance", scale="standard", class_weight={"x": 2.0})
classifier.fit(rows[:30], labels[:30], weights[:30] + 1).partial_fit(rows[30:], labels[30:])
classifier.metadata["note"] = "kept"
zero_weights = torchknn.KNNClassifier(3).fit(rows, labels, weights)
regressor = torchknn.KNNRegressor(3, metric="cosine").fit(rows, targets)
index = torchknn.NeighborIndex(rows[:30], p=3, chunk_size=5).add(rows[30:])
estimator = KNeighborsClassifier(4, p=1).fit(rows, labels)
regression = KNeighborsRegressor(4, weights="distance").fit(rows, targets)
answers = {
    "queries": queries.to_numpy(),
    "classifier": classifier(queries),
    "zero-weights": zero_weights(queries),
    "regressor": regressor(queries),
    "index": index.search(queries, 5).indices,
    "sklearn-classifier": estimator.predict_proba(queries),
    "sklearn-regressor": regression.predict(queries),
}
for name, model in {"classifier": classifier, "zero-weights": zero_weights, "regressor": regressor}.items():
    model.save(here / f"1-{name}.knn")
torch.save(classifier.state_dict(), here / "1-classifier.pt")
pickled = {
    "classifier": classifier,
    "regressor": regressor,
    "index": index,
    "unfitted": torchknn.KNNClassifier(4, 1),
    "sklearn-classifier": estimator,
    "sklearn-regressor": regression,
    "results": (index.search(queries, 1), classifier.explain(queries), torchknn.tune(rows, labels, [1])),
}
for name, value in pickled.items():
    (here / f"1-{name}.pickle").write_bytes(pickle.dumps(value))

table = rows.assign(colour=np.array(["red", "blue"])[random.integers(2, size=40)], label=labels)
options = ["-k", "4", "--scale", "standard", "--impute"]
fit = ["torchknn", "fit", "-", *options, "--output", here / "1-command.knn"]
subprocess.run(fit, input=table.to_csv(index=False), text=True, check=True)
predict = ["torchknn", "predict", here / "1-command.knn", "--json", "--point", "1,2,?,red"]
command = json.loads(subprocess.check_output(predict))
lists = {name: values.tolist() for name, values in answers.items()}
(here / "1-answers.json").write_text(json.dumps(lists | {"command": command}))
