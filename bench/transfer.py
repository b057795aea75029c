"""Speed and peak memory of `backscroll export` and `import` on SQLite, and the time of `--help`.

    python -m bench.transfer [TURNS ...]

Each figure is for a whole process, with its start-up.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

COMMAND = [sys.executable, "-c", "from proxy.cli import main; main()"]
ROOT = Path(__file__).parent.parent


def run(*arguments: str | Path, output: Path = Path(os.devnull)) -> tuple[float, float]:
    """Seconds, and peak MiB. A child's peak is at least its parent's, so this script stays small."""
    with output.open("wb") as file:
        start = time.perf_counter()
        process = subprocess.Popen([*COMMAND, *arguments], stdout=file, cwd=ROOT)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def exchange(turn: int) -> list[dict[str, str]]:
    """About 700 bytes of text."""
    return [
        {"role": "user", "content": f"Question {turn}: " + "what should I do about the garden? " * 4},
        {"role": "assistant", "content": f"Answer {turn}: " + "water it early, and mulch the beds. " * 15},
    ]


def export_of(conversations: int, turns: int) -> Iterator[dict[str, Any]]:
    now = int(time.time())
    yield {"type": "backscroll-export", "format": 1}
    for number in range(conversations):
        times = dict.fromkeys(("created", "updated"), (now - number) * 10**6)
        key = {"tenant": "default", "id": f"c{number:06}"}
        yield {"type": "conversation", **key, "records": turns, "turns": turns, **times}
        for turn in range(1, turns + 1):
            place = {"parent": turn - 1, "turn": turn, "total": 190 * turn, "tokens": 190}
            yield {"id": f"{turn:010x}", "at": now, **place, "messages": exchange(turn)}
    yield {"type": "end", "conversations": conversations}


def chatgpt_export(conversations: int, turns: int) -> Iterator[dict[str, Any]]:
    start = time.time() - 86_400
    for number in range(conversations):
        mapping = {}
        messages = (message for turn in range(turns) for message in exchange(turn))
        for place, message in enumerate(messages):
            content = {"content_type": "text", "parts": [message["content"]]}
            node = {"author": {"role": message["role"]}, "content": content, "create_time": start + place}
            mapping[str(place)] = {"message": node, "parent": str(place - 1) if place else None}
        yield {"id": f"c{number:06}", "title": "The garden", "mapping": mapping, "current_node": str(place)}


def write(path: Path, items: Iterator[dict[str, Any]], as_list: bool) -> None:
    opening, separator, closing = "[,]" if as_list else ("", "\n", "\n")
    with path.open("w") as file:
        for number, item in enumerate(items):
            file.write((separator if number else opening) + json.dumps(item, separators=(",", ":")))
        file.write(closing)


def measure(shape: str, total: int, items: Iterator[dict[str, Any]], as_list: bool = False) -> None:
    with tempfile.TemporaryDirectory() as name:
        config, source, copy = (Path(name, file) for file in ("config.yaml", "in.jsonl", "out.jsonl"))
        config.write_text("store: {url: 'sqlite:///bench.db'}")
        write(source, items, as_list)
        results = [
            run("import", "--config", config, source),
            run("import", "--config", config, source),
            run("export", "--config", config, output=copy),
        ]
        with copy.open("rb") as file:
            if (exported := sum(b'"role":"assistant"' in line for line in file)) != total:
                sys.exit(f"{exported} of {total} turns came back")
    cells = (f"{total / seconds:,.0f}/s, {peak:.0f} MiB" for seconds, peak in results)
    print(f"| {total:,} | {shape} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    print("| Turns | Shape | Import | Import again | Export |\n|---|---|---|---|---|")
    for total in map(int, sys.argv[1:] or (10_000, 100_000)):
        measure("one conversation", total, export_of(1, total))
        measure("10 turns each", total // 10 * 10, export_of(total // 10, 10))
        measure("1 turn each", total, export_of(total, 1))
        measure("a message list", total, (message for turn in range(total) for message in exchange(turn)))
        measure("ChatGPT's, 10 turns each", total // 10 * 10, chatgpt_export(total // 10, 10), as_list=True)
    print(f"\n--help: {statistics.median(run('--help')[0] for _ in range(9)):.3f} s (median of 9)")


if __name__ == "__main__":
    main()
