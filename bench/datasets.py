"""Reads two public sets of long chats, whose authors marked the messages that answer each question.

LoCoMo (Maharana et al., 2024) has two people who trade short lines. BEAM (Tavakoli et al., 2025) has an
assistant that writes long replies. Neither is part of this project.
"""

import json
import re
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from middleware.history.draft import Draft
from middleware.history.log import Log
from middleware.history.records import Entry
from middleware.stores import Key, create_store

from .formats import Json
from .text import Message

_CHANGES = ("knowledge_update", "contradiction_resolution")


class Question(NamedTuple):
    text: str
    evidence: list[int]  # Positions of messages, ascending.
    is_about_change: bool = False  # Its last evidence overrides its first.
    is_summary: bool = False  # Its evidence is many whole replies.


class Sample(NamedTuple):
    messages: list[Message]
    times: list[int]  # Of each message.
    questions: list[Question]

    def entries(self) -> list[Entry]:
        """Its log, as if each message had been stored when it was sent."""
        entries = Draft(Log(create_store("memory://"), Key("", ""))).add(self.messages).entries
        position = 0
        for entry in entries:
            entry.record.at = self.times[position]
            position += len(entry.record.messages)
        return entries

    def as_plain_text(self) -> "Sample":
        """With each name at the start of its message's text, and every message sent just now."""
        messages = [
            {"role": message["role"], "content": f"{message.get('name', 'Bot')}: {message['content']}"}
            for message in self.messages
        ]
        return Sample(messages, [int(time.time())] * len(messages), self.questions)


def locomo(path: Path) -> list[Sample]:
    """The authors' file. One speaker plays the user, and a photo is its caption."""
    return [_locomo_sample(sample) for sample in json.loads(path.read_bytes())]


def beam(path: Path) -> list[Sample]:
    """A list of `{messages: [{role, text, date}], questions: [{q, type, evidence: [position]}]}`."""
    return [_beam_sample(chat) for chat in json.loads(path.read_bytes())]


def _locomo_sample(sample: Json) -> Sample:
    chat = sample["conversation"]
    sessions = sorted(int(key[8:]) for key in chat if re.fullmatch(r"session_\d+", key))
    messages, times, positions = [], [], {}
    for session in sessions:
        for line in chat[f"session_{session}"]:
            positions[line["dia_id"]] = len(messages)
            role = "user" if line["speaker"] == chat["session_1"][0]["speaker"] else "assistant"
            photo = f" [shares {line['blip_caption']}]" if line.get("blip_caption") else ""
            messages.append({"role": role, "name": line["speaker"], "content": line["text"] + photo})
            times.append(_seconds(chat[f"session_{session}_date_time"], "%I:%M %p on %d %B, %Y"))
    questions = []
    for question in sample["qa"]:
        # A few ids are malformed, and category 5 has no answers.
        ids = {f"D{place}" for place in re.findall(r"\d+:\d+", " ".join(question["evidence"]))}
        evidence = sorted(positions[each] for each in ids & positions.keys())
        if evidence and question["category"] != 5:
            questions.append(Question(question["question"], evidence))
    return _answered(Sample(messages, times, questions))


def _beam_sample(chat: Json) -> Sample:
    messages = [{"role": message["role"], "content": message["text"]} for message in chat["messages"]]
    times = [_seconds(message["date"], "%Y-%m-%d") for message in chat["messages"]]
    questions = []
    for question in chat["questions"]:
        evidence, kind = sorted(set(question["evidence"])), question["type"]
        is_about_change = kind in _CHANGES and len(evidence) > 1
        if evidence:
            questions.append(Question(question["q"], evidence, is_about_change, kind == "summarization"))
    return _answered(Sample(messages, times, questions))


def _answered(sample: Sample) -> Sample:
    """Left unanswered, a last message would become part of every question."""
    if sample.messages[-1]["role"] == "user":
        sample.messages.append({"role": "assistant", "content": "Bye."})
        sample.times.append(sample.times[-1])
    return sample


def _seconds(text: str, form: str) -> int:
    return int(datetime.strptime(text, form).replace(tzinfo=UTC).timestamp())
