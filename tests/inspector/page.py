"""The inspector as a user handles it, and conversations to look at."""

from urllib.parse import urlencode

from playwright.sync_api import expect

from tests.provider import assistant, user

MARKUP = '<img src="/x" onerror="alert(1)"><b>bold</b>'
WATCH_PAUSE = 2000  # Milliseconds between the page's looks at the server.


class Inspector:
    def __init__(self, page):
        self.page = page
        self.box = page.locator("#question")
        self.route = page.get_by_label("Route")
        self.texts = page.locator("#turns .text")
        self.fates = page.locator("#turns .fate")
        self.live = page.locator("#live")
        self.context = page.locator("#context")
        self.tiles = page.locator(".tiles b")
        self.rows = page.locator("#conversations a")
        self.ids = page.locator("#conversations .id")
        self.dialog = page.locator("dialog[open]")
        self.notice = page.locator("#notice")
        page.clock.install()  # It runs as usual, and can be moved on.

    def visit(self, server, id="c", key=None, **place):
        self.page.goto(f"{server.url}/ui/#{urlencode({'id': id, **place})}")
        if key:
            self.enter_key(key)
        self.is_open(id)

    def is_open(self, id):
        expect(self.page.locator("#title")).to_have_text(id)
        expect(self.page.locator("#send:enabled, #stop:visible")).to_be_attached()

    def open(self, id):
        self.page.locator(f"#conversations a[data-id='{id}']").click()
        self.is_open(id)

    def enter_key(self, key):
        self.page.locator("#key").fill(key)
        with self.page.expect_event("load"):
            self.page.keyboard.press("Enter")

    def send(self, text):
        expect(self.page.locator("#send")).to_be_enabled()
        self.box.fill(text)
        self.box.press("Enter")

    def press(self, name):
        within = self.dialog if self.dialog.count() else self.page
        within.get_by_role("button", name=name, exact=True).click()

    def confirm(self, name):
        self.dialog.get_by_role("button", name=name, exact=True).click()

    def answer(self, value):
        self.dialog.locator("input").fill(value)
        self.page.keyboard.press("Enter")

    def turn(self, number):
        return self.page.locator(f"[data-turn='{number}']")

    def message(self, text):
        return self.page.locator("#turns .message").filter(has=self.page.get_by_text(text, exact=True))

    def watch(self):
        """Spares the wait for the page's next look at the server."""
        self.page.clock.fast_forward(WATCH_PAUSE)

    def hold(self, pattern):
        """Keeps matching requests from the server. Returns the list that they are added to."""
        held = []
        self.page.route(pattern, lambda route: held.append(route))
        return held

    def until(self, condition):
        for _ in range(750):
            if condition():
                return
            self.page.wait_for_timeout(20)
        raise AssertionError("It never happened.")


def top_of(locator):
    return round(locator.bounding_box()["y"])


def add(client, messages, id="c", model="main", owner=None):
    """Stores messages by one request, which the provider answers."""
    headers = {"X-Conversation-Id": id.encode()} | ({"X-User-Id": owner.encode()} if owner else {})
    body = {"model": model, "messages": messages}
    client.http.post("/v1/chat/completions", json=body, headers=headers).raise_for_status()


def seed(client, turns, **options):
    """Turns `q1`/`a1` and so on. The provider answers the last."""
    messages = [each for n in range(1, turns + 1) for each in (user(f"q{n}"), assistant(f"a{n}"))]
    add(client, messages[:-1], **options)
