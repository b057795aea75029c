"""A server process in a temporary folder, on a free loopback port."""

import glob
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.loopback import eventually, free_port

PASSWORD = "s3cret-store-password"


class MissingServer(Exception):
    pass


def program(name, package):
    folders = [os.environ.get("PATH", ""), "/usr/sbin", *glob.glob("/usr/lib/postgresql/*/bin")]
    if path := shutil.which(name, path=os.pathsep.join(folders)):
        return path
    raise MissingServer(f"{name} is not installed (Debian: apt-get install {package})")


class Server:
    """`with` sets it up, starts it and removes it. `stop` and `start` keep its port and data."""

    user = None  # Who runs it when we are root.
    stop_signal = signal.SIGTERM
    abort_signal = signal.SIGKILL  # For when the data no longer matters.

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="backscroll-"))
        self.port, self.process = free_port(), None
        try:
            if self._user():
                shutil.chown(self.folder, self._user())
            self._prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(self.abort_signal)
        shutil.rmtree(self.folder)

    def start(self):
        """Returns once it answers. Does nothing if it is running."""
        if self.process:
            return
        with open(self.folder / "output", "ab") as output:
            self.process = subprocess.Popen(
                list(map(str, self._command())), stdout=output, stderr=output, **self._options()
            )
        eventually(self._started, 60)

    def stop(self, how=None):
        if self.process:
            self.process.send_signal(how or self.stop_signal)
            self.process.wait(60)
            self.process = None

    def restart(self):
        self.stop()
        self.start()

    def fresh_url(self):
        """The URL of an empty database."""
        raise NotImplementedError

    def _started(self):
        if self.process.poll() is not None:
            raise RuntimeError((self.folder / "output").read_text())
        with suppress(subprocess.CalledProcessError):
            return self._ready()

    def _run(self, *command):
        options = {"capture_output": True, "text": True, "check": True, **self._options()}
        return subprocess.run(list(map(str, command)), **options).stdout.strip()

    def _make_certificate(self):
        """A self-signed cert.pem for 127.0.0.1, and its key.pem."""
        self._run(
            *(program("openssl", "openssl"), "req", "-x509", "-nodes", "-days", 2, "-newkey", "rsa:2048"),
            *("-keyout", "key.pem", "-out", "cert.pem", "-subj", "/CN=test"),
            *("-addext", "subjectAltName=IP:127.0.0.1", "-addext", "keyUsage=digitalSignature,keyCertSign"),
        )

    def _options(self):
        return {"cwd": self.folder, "user": self._user(), "stdin": subprocess.DEVNULL}

    def _user(self):
        return self.user if os.geteuid() == 0 else None
