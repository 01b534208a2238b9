"""Where the project's folders are."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
TESTS = ROOT / "tests"
FIXTURES = TESTS / "fixtures"
PLUGINS = TESTS / "support" / "plugins"
CORPUS = ROOT.parent / "shared" / "corpus"  # other people's models, which may be absent
