"""The installed scikit-learn's own neighbour tests, with our classes swapped in."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

neighbors = pytest.importorskip("sklearn.neighbors")

MODULES = ["test_neighbors.py", "test_lof.py", "test_graph.py", "test_neighbors_pipeline.py"]
KNOWN = {  # docs/scikit-learn.md gives the causes
    "test_auto_algorithm",
    "test_predict_sparse_ball_kd_tree",
    "test_k_and_radius_neighbors_train_is_not_query",
    "test_k_and_radius_neighbors_duplicates",
}


def test_scikit_learns_own_tests(tmp_path):
    paths = [Path(neighbors.__file__).parent / "tests" / module for module in MODULES]
    report = tmp_path / "outcomes.json"
    variables = {
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path]),
        "OUTCOMES": str(report),
    }
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "--tb=line",
            "-p",
            "swapped_in",
            "-p",
            "no:cacheprovider",
            *paths,
        ],
        cwd=tmp_path,
        env=os.environ | variables | {"SKLEARN_SKIP_NETWORK_TESTS": "1", "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode in (0, 1) and report.exists(), done.stdout + done.stderr
    outcomes = json.loads(report.read_text())
    failed = [name for name, outcome in outcomes.items() if outcome == "failed"]
    passed = list(outcomes.values()).count("passed")
    print(f"{passed} passed and {len(failed)} failed")
    assert [name for name in failed if name.partition("[")[0] not in KNOWN] == []
    assert passed >= 600
