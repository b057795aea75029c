"""The guide's app, built from its page and used by two visitors."""

import runpy

from playwright.sync_api import expect

from tests.harness import ROOT, Threaded
from tests.test_docs import blocks


def test_the_chat_app(browser, spawn, running, tmp_path, monkeypatch):
    files = dict(blocks(ROOT / "docs" / "guide.md"))
    monkeypatch.setenv("CHAT_KEY", "a-key-of-the-apps")
    monkeypatch.chdir(tmp_path)

    async def site(scope, receive, send):  # It needs its port before the app can be written.
        await app(scope, receive, send)

    url = running(Threaded(site, lifespan="off")).url
    (tmp_path / "chat.yaml").write_text(files["yaml"].replace("http://127.0.0.1:8000", url))
    backscroll = spawn(tmp_path / "chat.yaml")
    for name, language in ("app.py", "python"), ("index.html", "html"):
        (tmp_path / name).write_text(files[language].replace("http://127.0.0.1:4000", backscroll.url))
    app = runpy.run_path("app.py")["app"]

    def ask(page, question):
        page.get_by_label("Question").fill(question)
        page.get_by_role("button", name="Send").click()
        reply = page.locator("#transcript p").last
        expect(reply).to_contain_text(question)
        return reply.text_content()

    owner, stranger = browser.new_page(), browser.new_page()
    for page in owner, stranger:
        page.goto(url, wait_until="networkidle")
    ask(owner, "My dog is called Biscuit.")
    owner.get_by_role("button", name="New chat").click()
    assert "Biscuit" in ask(owner, "What is my dog called?")
    assert "Biscuit" not in ask(stranger, "What is my dog called?")
    expect(owner.get_by_role("listitem")).to_have_count(2)
    owner.get_by_role("button", name="Forget me").click()
    expect(owner.get_by_role("listitem")).to_have_count(0)
    assert "Biscuit" not in ask(owner, "What is my dog called?")
