"""compose.yaml's nginx config, on a real nginx in front of two replicas."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import yaml

from tests.harness import ROOT, Client
from tests.loopback import eventually, is_listening
from tests.provider import Slow
from tests.servers import Server, skipping_if_missing
from tests.servers.base import program

TEMPORARY_PATHS = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]


class Balancer(Server):
    """Only the addresses in the config are changed."""

    user = "nobody"
    abort_signal = signal.SIGTERM  # Takes its worker with it.

    def __init__(self, one, two):
        self._replicas = {"one": one, "two": two}

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def _prepare(self):
        compose = yaml.safe_load((ROOT / "compose.yaml").read_text())
        config = compose["configs"]["nginx"]["content"].replace("$$", "$")
        config = config.replace("listen 4000", f"listen 127.0.0.1:{self.port}")
        for name, url in self._replicas.items():
            config = config.replace(f"{name}:4000", url.removeprefix("http://"))
        paths = "".join(f"{kind}_temp_path {kind};" for kind in TEMPORARY_PATHS)
        (self.folder / "nginx.conf").write_text(
            f"daemon off; pid pid; events {{}} http {{ access_log off; {paths}\n{config} }}"
        )

    def _command(self):
        return [program("nginx", "nginx-light"), "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]

    def _ready(self):
        return is_listening(self.port)


def test_a_rolling_restart_under_load_fails_and_doubles_no_turn(configure, spawn, provider, monkeypatch):
    provider.respond = lambda body: Slow(0.02, "re " + body["messages"][-1]["content"])
    config = configure({"policy": "window"})
    replicas = [spawn(config).server, spawn(config).server]
    transcripts = {str(number): [] for number in range(12)}
    stop = threading.Event()

    def chat(client, id):
        for turn in range(2000):
            if stop.is_set():
                return
            question = f"U{turn}"
            transcripts[id] += [question, client.say(question, id=id, stream=turn % 2 == 0)]

    def let_every_chat_go_on():
        goals = {id: len(transcript) + 6 for id, transcript in transcripts.items()}
        eventually(lambda: has_failed() or all(len(transcripts[id]) >= goals[id] for id in goals), 30)

    def has_failed():
        return any(each.done() for each in chats)

    with skipping_if_missing(), Balancer(*[replica.url for replica in replicas]) as balancer:
        client = Client(balancer)  # It does not retry.
        with ThreadPoolExecutor(len(transcripts)) as pool:
            chats = [pool.submit(chat, client, id) for id in transcripts]
            try:
                let_every_chat_go_on()
                for replica in replicas:
                    replica.stop()
                    replica.join()
                    port = int(replica.url.rpartition(":")[2])
                    monkeypatch.setattr("tests.harness.free_port", lambda port=port: port)
                    spawn(config)
                let_every_chat_go_on()
            finally:
                stop.set()
        for each in chats:
            each.result()
        for id, transcript in transcripts.items():
            assert client.stored(id) == transcript
            assert transcript[1::2] == [f"re {question}" for question in transcript[::2]]
