import subprocess
import sys

import pytest


@pytest.mark.tooling
@pytest.mark.parametrize("card", ["80", "90", "100", "120"])
def test_every_kernel_builds_and_fits(card, project_environment):
    environment = {name: value for name, value in project_environment.items() if name != "TRITON_INTERPRET"}
    lane = subprocess.run(
        [sys.executable, "-m", "tests.lane", "--card", card], env=environment, capture_output=True, text=True
    )
    assert lane.returncode == 0, lane.stderr
    assert "triton hadamard_product" in lane.stdout and "hadamard_product<" in lane.stdout
