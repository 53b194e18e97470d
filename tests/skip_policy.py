"""Under CI=true a skipped test fails, unless it needs other hardware or another platform."""

import os

import pytest

ALLOWED_REASON_PREFIXES = ("hardware: ", "platform: ")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a CUDA GPU; select these with -m gpu")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("hardware: there is no CUDA GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_unexpected_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_unexpected_skip((yield))


def fail_unexpected_skip(report):
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if not reason.startswith(ALLOWED_REASON_PREFIXES):
            report.outcome, report.longrepr = "failed", f"Skipped under CI=true: {reason}"
    return report
