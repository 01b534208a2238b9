import os
from pathlib import Path
from types import SimpleNamespace

from mpicaffe.formats.files import replacing


def test_processes_with_one_pid_on_two_hosts_can_write_the_same_file(tmp_path, monkeypatch):
    path = tmp_path / "net.caffemodel"
    with replacing(str(path)) as first:
        Path(first).write_text("first")
        monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(nodename="another host"))
        with replacing(str(path)) as second:
            Path(second).write_text("second")
    assert path.read_text() == "first" and list(tmp_path.iterdir()) == [path]
