from pathlib import Path

import pytest

EXAMPLES = {
    "test_marks": """
        import pytest
        @pytest.mark.skip(reason="no data")
        def test_data(): ...
        @pytest.mark.skip(reason="platform: Windows")
        def test_platform(): ...
        def test_inside(): pytest.skip("no program")
    """,
    "test_module": "import pytest; pytest.importorskip('an_absent_extra')",
}


@pytest.mark.parametrize(
    ("ci", "expected"), [("true", {"failed": 1, "errors": 2, "skipped": 1}), ("", {"skipped": 4})]
)
def test_a_skip_fails_only_under_ci(pytester, monkeypatch, ci, expected):
    monkeypatch.setenv("CI", ci)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makeconftest(Path(__file__).with_name("skip_policy.py").read_text())
    pytester.makepyfile(**EXAMPLES)
    pytester.runpytest_subprocess("--continue-on-collection-errors").assert_outcomes(**expected)
