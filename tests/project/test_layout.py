"""The layout of the tests themselves."""

import re

from tests.support.paths import TESTS

# Text, not syntax, so that the scripts which tests hold as strings are searched too.
IMPORT_OF_A_TEST = re.compile(r"^\s*(?:from|import) [^#\n]*\btest_\w+", re.MULTILINE)


def test_no_module_imports_a_test_module():
    texts = {path: path.read_text() for path in TESTS.rglob("*.py")}
    modules = {path.stem for path in texts if path.stem.startswith("test_")}

    def imported(text):
        lines = " ".join(IMPORT_OF_A_TEST.findall(text))
        return modules.intersection(re.findall(r"\w+", lines))

    assert imported("from tests.project.test_layout import x") == {"test_layout"}
    assert {path: names for path, text in texts.items() if (names := imported(text))} == {}
