"""A simulated program that resends its chat, with a seeded mix of the habits that real ones have."""

from tests.provider import assistant, calls, result, system, user

WORDS = [
    "oak",
    "elm",
    "fir",
    "ash",
    "yew",
    "box",
    "lime",
    "pine",
    "plum",
    "pear",
    "larch",
    "beech",
    "birch",
    "cedar",
    "hazel",
    "maple",
    "rowan",
    "alder",
]
NOTES = (None, None, "system", "user", "pair")


class Resender:
    """`turns` is its own history. Whatever else it puts in a request is passing."""

    def __init__(self, chance):
        self.chance = chance
        self.turns = []
        self.recap = []  # What stands in place of the turns that it has compacted.
        self.said = []  # The questions and answers that the transcript should hold, compacted ones too.
        self._serial = 0
        self._ticks = 0
        self.habits = {
            "system": chance.choice([None, "fixed", "clock"]),
            "preamble": chance.choice([None, None, "rules", "examples", "basket"]),
            "note": chance.choice(NOTES),
            "depth": chance.randrange(4),
            "note changes": chance.choice([None, "digits", "words"]),
            "stamp": chance.choice([None, None, "first", "last"]),
            "prefill": chance.choice([None, None, None, "Sure:"]),
            "after results": chance.choice([None, None, "screenshot", "reminder"]),
        }

    def text(self, kind):
        """Unique, and unlike any other. Some are short."""
        self._serial += 1
        name = "".join(chr(ord("a") + int(digit)) for digit in str(self._serial))
        words = [f"{word}{name}" for word in self.chance.choices(WORDS, k=self.chance.choice([0, 3, 30]))]
        return " ".join([f"{kind}{name}", *words])

    def preamble(self):
        match self.habits["preamble"]:
            case "rules":
                return [user("Project rules: use tabs, and never push on a Friday.")]
            case "examples":
                return [user("example one"), assistant("answer one"), user("example two"), assistant("two")]
            case "basket":
                return [user(f"Basket: {self._ticks} items"), assistant("OK")]
        return []

    def request(self, tail=()):
        """The messages for the last of `turns`, which is open. `tail` replaces the habitual prefill."""
        self._ticks += 1
        turns = [[_as_resent(message) for message in turn] for turn in self.turns]
        if self.habits["stamp"] == "first" and not self.recap:
            turns[0][0] = user(f"{turns[0][0]['content']} (now 12:{self._ticks:02})")
        elif self.habits["stamp"] == "last":
            turns[-1][0] = user(f"{turns[-1][0]['content']}\n\nRemember the rules of the house.")
        if self.habits["after results"] == "reminder" and turns[-1][-1]["role"] == "tool":
            turns[-1].append(user(f"<reminder>Step {self._ticks} of the plan</reminder>"))
        position = max(0, len(turns) - 1 - self.habits["depth"])
        turns[position] = self._note() + turns[position]
        if not tail and self.habits["prefill"]:
            tail = [assistant(self.habits["prefill"])]
        body = [message for turn in turns for message in turn]
        return [*self._system(), *self.preamble(), *self.recap, *body, *tail]

    def ask(self):
        self.turns.append([user(self.text("Q"))])
        self.said.append(self.turns[-1])

    def call(self):
        self._serial += 1
        ids = [f"call_{self._serial}_{n}" for n in range(self.chance.randint(1, 2))]
        return calls(*ids, reasoning_content="hm")

    def take_call(self, reply):
        self.turns[-1] += [reply, *(result(call["id"], self.text("T")) for call in reply["tool_calls"])]
        if self.habits["after results"] == "screenshot":
            self.turns[-1].append(user(self.text("Screen")))

    def take_answer(self, reply):
        self.turns[-1].append(reply | {"content": (self.habits["prefill"] or "") + reply["content"]})

    def go_back(self, turns, edit):
        """A swipe or an edit, this many turns from the end."""
        question = user(self.text("Q")) if edit else self.turns[-turns][0]
        del self.turns[-turns:], self.said[-turns:]
        self.turns.append([question])
        self.said.append(self.turns[-1])

    def compact(self, keep):
        recap = user(f"Recap: {self.text('R')}")
        self.recap = self.chance.choice([[recap], [recap, assistant("Understood.")]])
        self.turns = self.turns[len(self.turns) - keep :]

    def _system(self):
        kind = self.habits["system"]
        return {None: [], "fixed": [system("Be kind.")], "clock": [system(f"It is 12:{self._ticks:02}.")]}[
            kind
        ]

    def _note(self):
        detail = {None: "", "digits": f" for {self._ticks} hours", "words": f" on the {self.text('N')}"}
        text = f"[Note: it is raining{detail[self.habits['note changes']]}]"
        notes = {"system": [system(text)], "user": [user(text)], "pair": [user(text), assistant("Noted it.")]}
        return notes.get(self.habits["note"], [])


def _as_resent(message):
    return {key: value for key, value in message.items() if key != "reasoning_content"}
