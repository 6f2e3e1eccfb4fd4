"""Write the files of format version 2 beside this script. They are made once, and must then always open."""

import pickle
from pathlib import Path

import torch

import torchknn

here = Path(__file__).parent
rows = torch.tensor([[0, 0], [0, 0], [0, 0], [4, 1], [9, 1]], dtype=torch.float16)
options = {"scale": "minmax", "unscaled": [1], "max_distance": 0.5, "outlier_label": "none"}
model = torchknn.KNNClassifier(2, 1, class_weight={"a": 2.0}, **options)
model.fit(rows, ["a", "b", "b", "c", "d"], [1, 1, 3, 1, 1], ids=[10, 11, 12, 13, 14]).remove([14])
model.metadata["note"] = "kept"
model.save(here / "2-classifier.knn")
torch.save(model.state_dict(), here / "2-classifier.pt")
(here / "2-classifier.pickle").write_bytes(pickle.dumps(model))
