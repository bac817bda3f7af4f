import html.parser
import math
import os
import shutil
import subprocess

import pytest

import constrain
from constrain.engine import Candidate, Explanation, Result, Settings, TokenLogprob
from constrain.engine.explain_view import to_html, to_terminal

MARKUP = '</pre><script>document.title="x"</script><img src=x onerror="document.title=1">&amp;'


def token(spelling, share):
    return TokenLogprob(0, spelling.decode(errors="replace"), spelling, math.log(share))


def result_of(*steps):
    explanation = [
        Explanation(token(spelling, 0.01), removed, (token(wanted, 0.5),))
        for spelling, removed, wanted in steps
    ]
    return Result([Candidate("", [], "stop", explanation=explanation)], [])


RESULT = result_of(
    (b"\n", 0.0, b"a"),
    (MARKUP.encode(), 0.8, b'"><b>'),
    (b"\xe7", 0.0, b"b"),
    (b"\x8c\xab", 0.4, b"\x1b[2J"),
)


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.tokens, self._in_text = set(), [], False
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self._in_text |= tag == "pre"
        if self._in_text and tag == "span":
            self.tokens.append(dict(attrs, text=""))

    def handle_endtag(self, tag):
        self._in_text &= tag != "pre"

    def handle_data(self, data):
        if self._in_text:
            self.tokens[-1]["text"] += data


def check_page(source):
    page = Page(source)
    assert page.tags.isdisjoint({"script", "img", "b"})
    assert [each["text"] for each in page.tokens] == ["\n", MARKUP, "猫"]
    opacities = [float(each["style"].split(",")[-1].strip(" );")) for each in page.tokens]
    assert opacities == [0, 0.6, 0.3]
    assert 'wanted: ‹"><b>› 50.0%' in page.tokens[1]["title"]


def test_the_models_text_stays_text():
    check_page(to_html(RESULT))
    assert "\x1b" not in to_terminal(RESULT.candidates[0], colour=False)
    assert "‹\\x1b[2J› 50.0%" in to_terminal(RESULT.candidates[0], colour=True)


@pytest.mark.slow
@pytest.mark.parametrize("page", [True, False], ids=["file", "notebook"])
def test_in_a_browser(tmp_path, page):
    browser = shutil.which("chromium") or pytest.skip("chromium is not on the PATH")
    (tmp_path / "view.html").write_text(to_html(RESULT, page=page), encoding="utf-8-sig")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    flags += [f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    command = [browser, *flags, (tmp_path / "view.html").as_uri()]
    check_page(subprocess.run(command, capture_output=True, timeout=300).stdout.decode())


def test_a_result_shows_itself_in_a_notebook(tiny_engine):
    settings = Settings(logits_processor=constrain.Choice(["<i>"]), explain=True)
    result = tiny_engine.generate("Go", settings)
    for source in (result._repr_html_(), result.html()):
        assert "".join(each["text"] for each in Page(source).tokens).startswith("<i>")
    plain = tiny_engine.generate("Go", Settings(max_tokens=1))
    assert plain._repr_html_() is None
    with pytest.raises(constrain.ConstraintError, match="explain=True"):
        plain.html()
