"""A pytest plugin that puts our classes in place of scikit-learn's, and lists the tests that make one."""

import json
import os
from pathlib import Path

import pytest
import sklearn.neighbors

import torchknn.sklearn
from torchknn.sklearn._base import Searching

for name in torchknn.sklearn.__all__:
    setattr(sklearn.neighbors, name, getattr(torchknn.sklearn, name))

outcomes, used = {}, set()


@pytest.fixture(autouse=True)
def _note_use(request, monkeypatch):
    def noting(method):
        def call(*arguments, **options):
            used.add(request.node.nodeid)
            return method(*arguments, **options)

        return call

    for method in ("_keep", "_fit"):
        monkeypatch.setattr(Searching, method, noting(getattr(Searching, method)))


def pytest_runtest_logreport(report):
    if report.failed or (report.when == "call" and report.nodeid in used):
        outcomes[report.nodeid.partition("::")[2] or report.nodeid] = report.outcome


def pytest_sessionfinish():
    Path(os.environ["OUTCOMES"]).write_text(json.dumps(outcomes))
