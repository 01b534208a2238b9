import logging

import hypothesis
import pytest

from mpicaffe.log import log
from tests.support.databases import write_sample_database

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory, but for the sample database `train_lmdb`."""
    monkeypatch.chdir(tmp_path)
    write_sample_database(tmp_path)
    return tmp_path


@pytest.fixture(autouse=True)
def _restore_log():
    """`mpicaffe.main` sends the log to stderr alone."""
    handlers, propagate, level = log.handlers[:], log.propagate, log.level
    yield
    log.handlers, log.propagate = handlers, propagate
    log.setLevel(level)


@pytest.fixture
def logged(caplog):
    caplog.set_level(logging.INFO, logger=log.name)
    return caplog


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Logged file names may hold stray bytes, which xdist cannot send to its controller."""
    report = yield
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]
    return report
