from typing import NamedTuple

import pytest

from constrain.engine.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def refusal(self):
        """The one line that a failed command prints."""
        assert (self.status, self.out, self.err.count("\n")) == (2, "", 1), self
        return self.err


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*argv):
        capsys.readouterr()
        try:
            status = main(list(map(str, argv)))
        except SystemExit as exit:
            status = exit.code
        return Outcome(status, *capsys.readouterr())

    return run
