"""A network that hangs or loses replies."""

import select
import socket
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit


class Forwarder:
    """A faulty network in front of the server at `url`. Connect to its own `url` instead.

    A cluster's client talks to the nodes directly, so this cannot stand in front of one.
    """

    def __init__(self, url):
        self._port = urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._port}", f":{self._listener.getsockname()[1]}", 1)
        self.requests = 0  # Times that a client spoke after the server had: its round trips.
        self.dropped = 0
        self._hung = self._closed = False
        self._marks = None
        self._threads = []

    def __enter__(self):
        self._spawn(self._accept)
        return self

    def __exit__(self, *_):
        self._closed = True
        for thread in self._threads:
            thread.join()
        self._listener.close()

    def hang(self):
        """Keep connections open, and accept new ones, but pass nothing until `resume`."""
        self._hung = True

    def resume(self):
        self._hung = False

    def drop_reply(self, containing=b""):
        """Deliver the next request that holds these bytes, then cut its connection in place of the reply."""
        self._marks = (containing, containing.hex().encode())  # MySQL is sent hexadecimal.

    def _spawn(self, target, *args):
        self._threads.append(thread := threading.Thread(target=target, args=args, daemon=True))
        thread.start()

    def _accept(self):
        while not self._closed:
            if select.select([self._listener], [], [], 0.02)[0]:
                self._spawn(self._relay, self._listener.accept()[0])

    def _relay(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            doomed, speaker = False, server
            while not self._closed:
                for source in select.select([client, server], [], [], 0.02)[0]:
                    if self._hung:
                        time.sleep(0.01)
                        break
                    if not (data := source.recv(2**16)):
                        return
                    if source is server and doomed:
                        self.dropped += 1
                        return
                    if source is client:
                        self.requests += speaker is server
                        if any(mark in data for mark in self._marks or ()):
                            doomed, self._marks = True, None
                    speaker = source
                    (server if source is client else client).sendall(data)
