from tests.e2e.deploy.tools import get_tool, run_command
from tests.support.paths import ROOT

WORKFLOW = ROOT / ".github/workflows/ci.yml"


def test_workflow_passes_actionlint():
    assert not run_command(get_tool("actionlint"), "-shellcheck", get_tool("shellcheck"), WORKFLOW)


def test_smoke_test_passes_shellcheck():
    assert not run_command(get_tool("shellcheck"), ROOT / "docker/smoke-test.sh")
