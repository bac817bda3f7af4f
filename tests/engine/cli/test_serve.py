import signal
import socket
import subprocess
import sys

import openai
import pytest

from tests.engine.cli.commands import Command
from tests.engine.server.clients import Server

LONG = {"stream": True, "extra_body": {"ignore_eos": True}}


def test_sigterm_lets_a_running_request_finish(tiny_model_dir):
    with Command("serve", "--model", tiny_model_dir, "--port", 0) as command:
        server = Server(command.port(), str(tiny_model_dir), "any key passes")
        stream = server.chat(**LONG, max_tokens=300, stream_options={"include_usage": True})
        next(stream)
        command.signal(signal.SIGTERM)
        assert list(stream)[-1].usage.completion_tokens == 300
        assert command.status() == 0
        assert "Traceback" not in command.output


def test_it_exits_without_noise(tiny_model_dir):
    """In an interpreter of its own, since a forked `Command` skips Python's tidying at exit."""
    argv = ["-m", "constrain.engine.cli", "serve", "--model", tiny_model_dir, "--port", "0"]
    with subprocess.Popen([sys.executable, *argv], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("Serving on" in line for line in process.stderr)
        finally:
            process.terminate()
        assert process.stderr.readlines()[-1].startswith("Finished server process")
    assert process.returncode == 0


def test_ctrl_c_stops_it_at_once(tiny_model_dir):
    argv = ("--model", tiny_model_dir, "--port", 0, "--name", "tiny", "--api-key", "k")
    with Command("serve", *argv) as command:
        with pytest.raises(openai.AuthenticationError):
            Server(command.port(), "tiny", "other").chat()
        stream = Server(command.port(), "tiny", "k").chat(**LONG, max_tokens=1900)
        next(stream)
        command.signal(signal.SIGINT)
        assert command.status() == -signal.SIGINT
        assert "Traceback" not in command.output
        stream.close()


def test_a_busy_port_shows_before_the_model_loads(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refusal = cli("serve", "--model", "./nowhere", "--port", port).refusal
    assert f"can't listen on 127.0.0.1:{port}" in refusal


def test_an_empty_key_is_refused(cli, monkeypatch):
    monkeypatch.setenv("CONSTRAIN_API_KEY", "")
    assert "the API key is empty" in cli("serve", "--model", "./nowhere").refusal
