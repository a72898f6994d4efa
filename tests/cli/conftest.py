import signal
from types import SimpleNamespace

import pytest

from gpusketch.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `gpusketch` in an empty folder. An error must take one line."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*words):
        with pytest.raises(SystemExit) as stop:
            main([part for word in words for part in (word.split() if isinstance(word, str) else word)])
        out, error = capsys.readouterr()
        assert error.count("\n") == bool(stop.value.code)
        return SimpleNamespace(status=stop.value.code or 0, out=out, error=error)

    return run
