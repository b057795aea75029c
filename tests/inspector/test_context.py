"""The right pane and the labels on turns, checked against what the provider is then given."""

import time

from playwright.sync_api import expect

from tests.harness import eventually
from tests.inspector.page import MARKUP, add, seed, top_of
from tests.provider import HANG, Fail, Raw, Slow, brief, chunk, user

SUMMARY = {"policy": "summary", "turns": 4, "summarizer": "summarizer"}
TOPICS = "My parrot is called Biscuit", "It rains", "Buy lentils", "Trains are late", "Good night"


def test_each_route_shows_what_it_would_send(ui, page, serve, provider):
    others = {"two": {"memory": {"policy": "window", "turns": 2}}, "off": {"memory": {"policy": "none"}}}
    client = serve(SUMMARY | {"recall": {"max_tokens": 60}}, routes=others)
    provider.summary_script.append(MARKUP)
    for text in TOPICS:
        client.say(text)
    eventually(lambda: client.context()["summary"])

    ui.visit(client)
    expect(ui.fates).to_have_text(["Summarised"] * 3 + ["In window"] * 2)
    expect(ui.context.locator("blockquote")).to_have_text(MARKUP)
    ui.box.fill("Well. " * 1000 + "\nWhat is my parrot called?")
    expect(ui.fates.first).to_have_text("Recalled")
    context = client.context(q=ui.box.input_value())
    assert context["tokens"] > context["total_tokens"]
    expect(ui.context.locator("header small").first).to_have_text(f"{context['tokens']} tokens sent")
    page.get_by_text("As quoted to the model").click()
    expect(ui.context.locator("details blockquote")).to_contain_text("Biscuit")
    ui.press("Turn 1")
    expect(ui.turn(1)).to_be_focused()

    ui.route.select_option("two")
    expect(ui.fates).to_have_text(["Left out"] * 3 + ["In window"] * 2)
    expect(ui.tiles).to_have_text(["2 turns", "0 turns", "0 turns", "3 turns"])

    ui.route.select_option("off")
    expect(ui.fates).to_have_text(["Left out"] * 5)
    ui.send("forget this")
    expect(ui.live).to_contain_text("Not stored")
    expect(ui.live.locator(".text")).to_have_text(["forget this", "A6"])


def test_the_picker_follows_the_conversation_and_a_switch_shows_the_summary_to_come(ui, serve, provider):
    client = serve(SUMMARY, routes={"plain": {}})
    client.say("hi", id="other")
    seed(client, 40, model="plain")
    ui.visit(client)
    expect(ui.route).to_have_value("plain")
    ui.route.select_option("main")
    expect(ui.fates).to_have_text(["To be summarised"] * 38 + ["In window"] * 2)
    expect(ui.tiles).to_have_text(["2 turns", "38 turns", "0 turns", "0 turns"])
    expect(ui.context).to_contain_text("waits up to 10 seconds for a summary of turns 1 to 38")
    ui.send("next")
    expect(ui.texts.last).to_have_text("A3")
    assert "S1" in provider.prompt[0]["content"]
    assert brief(provider.prompt[2:]) == ["q39", "a39", "q40", "A2", "next"]


def test_a_summary_shows_as_failing_then_as_being_written_then_as_written(ui, serve, provider):
    client = serve(SUMMARY | {"turns": 1})
    provider.summary_script.extend([Fail(500, MARKUP), Slow(1)])
    client.say("U1")
    client.say("U2")
    error = eventually(lambda: client.context()["summary_status"]["error"])
    ui.visit(client)
    expect(ui.context.locator(".warning")).to_contain_text(f"1 attempt failed (500): {MARKUP}")
    expect(ui.context).not_to_contain_text("None yet")
    eventually(lambda: time.time() > error["retry_at"])
    ui.send("U3")
    expect(ui.context).to_contain_text("A summary is being written.")
    expect(ui.context.locator("blockquote")).to_have_text("S2")


def test_retyping_a_stopped_question_shows_that_it_replaces_its_turn(ui, serve, provider):
    client = serve({"policy": "window", "turns": 3})
    seed(client, 4)
    provider.script.append(Raw([chunk({"content": "So"}), HANG]))
    ui.visit(client)
    ui.send("again")
    expect(ui.live).to_contain_text("So")
    ui.press("Stop")
    expect(ui.fates).to_have_text(["Left out"] * 2 + ["In window"] * 3)
    ui.box.fill("again")
    expect(ui.fates).to_have_text(["Left out"] + ["In window"] * 3 + ["To be replaced"])
    expect(ui.tiles.first).to_have_text("3 turns")
    ui.send("again")
    expect(ui.texts.last).to_have_text("A3")
    assert brief(provider.prompt)[::2] == ["q2", "q3", "q4", "again"]


def test_the_context_window_is_named_when_it_decides_and_a_shortened_turn_is_labelled(ui, serve):
    client = serve(routes={"small": {"context_window": 600}})
    client.say("hello")
    client.say("word " * 900)
    ui.visit(client)
    expect(ui.context.locator(".legend")).to_have_text("Budget: 8,000 tokens")
    ui.route.select_option("small")
    room = client.context(route="small")["room"]
    expect(ui.context.locator(".legend")).to_have_text(f"Budget: {room} tokens left by the context window")
    expect(ui.fates).to_have_text(["Left out", "Shortened"])


def test_the_chart_gives_its_figures_to_mouse_and_keys(ui, page, client):
    seed(client, 3)
    ui.visit(client)
    context, chart, caption = client.context(), page.locator("figure svg"), page.locator("figcaption")
    chart.hover(position={"x": 5, "y": 120})
    first = f"Turn 1 · {context['turns'][0]['tokens']} tokens · total {context['tokens']} · In window"
    expect(caption).to_have_text(first)
    assert top_of(page.locator(".legend")) >= top_of(chart) + chart.bounding_box()["height"] - 1
    chart.press("ArrowRight")
    expect(caption).to_contain_text("Turn 2")
    chart.press("Enter")
    expect(ui.turn(2)).to_be_focused()


def test_a_past_reply_shows_what_it_was_given_even_after_a_rewind(ui, page, serve):
    client = serve({"policy": "window", "turns": 1, "recall": {"max_tokens": 90, "scope": "user"}})
    add(client, [user("My tortoise is called Gravel")], id="pets", owner="ada")
    client.http.put("/v1/users/ada/note", json={"text": "Brief answers"}).raise_for_status()
    for text in *TOPICS[:3], "What are my parrot and my tortoise called?", "Thanks":
        add(client, [user(text)], owner="ada")
    ui.visit(client)
    ui.message("A5").get_by_role("button", name="Context").click()
    expect(page.locator("#context-title")).to_have_text("Given for turn 4")
    expect(page.locator("#policy")).to_have_text("Route main · policy window")
    expect(ui.fates).to_have_text(["Recalled", "Left out", "In window", "", ""])
    expect(ui.context).to_contain_text("User's note")
    expect(ui.context.locator("blockquote")).to_contain_text(["Gravel", "Biscuit"])

    client.http.post("/v1/conversations/c/rewind", json={"turns": 3}).raise_for_status()
    add(client, [user("Another third")], owner="ada")
    page.reload()
    expect(ui.context).to_contain_text("has since changed from turn 3 on")
    expect(ui.fates).to_have_text(["Recalled", "Left out", ""])
    page.get_by_text("2 messages").click()
    expect(ui.context.locator(".message .text")).to_have_text(["Buy lentils", "A4"])
    ui.context.get_by_role("link", name="Turn 1 of pets").first.click()
    ui.is_open("pets")
    expect(page.locator("#context-title")).to_have_text("What the model sees next")
