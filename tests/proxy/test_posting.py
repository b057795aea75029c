"""Our shortcuts through aiohttp, against a server that writes exactly the bytes that a test gives it."""

import asyncio
import gzip
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random
from threading import Thread

import aiohttp
import pytest

from proxy.upstreams.incoming import reader_of
from proxy.upstreams.posting import Poster
from proxy.upstreams.sessions import new_session

OK = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}"
STREAM = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"


def chunked(*pieces):
    return b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces)


class Peer:
    """Answers the head of each request with `opening`, without reading its body first."""

    def __init__(self):
        self.opening = OK
        self.requests = []
        self.writers = []

    async def serve(self, reader, writer):
        self.writers.append(writer)
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                writer.write(self.opening)
                length = int(head.lower().partition(b"content-length:")[2].split()[0])
                self.requests.append((sorted(head.lower().splitlines()), await reader.readexactly(length)))
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    def write(self, data):
        self.writers[-1].write(data)

    async def post(self, body=b"{}", url=None, **headers):
        return await self.poster.post(url or self.url, headers, body, True)


@pytest.fixture
async def peer():
    peer = Peer()
    server = await asyncio.start_server(peer.serve, "127.0.0.1", 0)
    peer.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1/ü x?api-version=1"
    async with server, new_session(5, {"content-type": "application/json", "user-agent": "ours"}) as session:
        peer.session, peer.poster = session, Poster(session)
        yield peer


async def test_the_request_is_the_one_that_the_session_would_send(peer):
    headers = {"Authorization": "Bearer k", "User-Agent": "théirs"}
    assert await (await peer.post(b"[1]", **headers)).content.read() == b"{}"
    await (await peer.post()).content.read()  # Nothing of the first call stays behind.
    for body, extra in (b"[1]", headers), (b"{}", {}):
        async with peer.session.post(peer.url, data=body, headers=extra) as response:
            await response.read()
    await asyncio.sleep(0.02)
    assert peer.requests[:2] == peer.requests[2:]
    assert len(peer.writers) == 1


async def test_credentials_in_a_url_are_sent(peer):
    (await peer.post(url=peer.url.replace("//", "//u:p@"))).release()
    await asyncio.sleep(0.02)
    assert b"authorization: basic dtpw" in peer.requests[0][0]


async def test_a_header_cannot_add_another(peer):
    with pytest.raises(ValueError, match=r"(?i)header injection"):
        await peer.post(a="1\r\nb: 2")


async def test_interim_responses_are_passed_over(peer):
    peer.opening = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nlink: x\r\n\r\n" + OK
    response = await peer.post()
    assert (response.status, await response.content.read()) == (200, b"{}")


async def test_what_is_not_http_is_a_client_error(peer):
    peer.opening = b"SSH-2.0-OpenSSH\r\n\r\n"
    with pytest.raises(aiohttp.ClientError):
        await peer.post()


async def test_a_connection_with_an_unfinished_reply_is_never_used_again(peer):
    peer.opening = STREAM + chunked(b"another tenant's")
    (await peer.post()).release()
    peer.opening = b""
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(peer.post(), 0.05)
    peer.opening = OK
    assert await (await peer.post()).content.read() == b"{}"
    assert len(peer.writers) == 3


async def test_pieces_are_taken_without_waking_the_reader_until_one_is_declined(peer):
    peer.opening = STREAM
    read = reader_of((await peer.post()).content)
    offered = asyncio.Queue()

    def take(data):
        offered.put_nowait(data)
        return data != b"last"

    reading = asyncio.ensure_future(read(take))
    await asyncio.sleep(0)
    for pieces in [b"a"], [b"b", b"c"], [b"last"]:
        assert not reading.done()
        peer.write(chunked(*pieces))
        assert await asyncio.wait_for(offered.get(), 5) == b"".join(pieces)
    assert await reading == b"last"
    peer.write(chunked(b"end", b""))
    assert [await read(take), await read(take)] == [b"end", b""]


async def test_an_empty_body_reads_as_its_end(peer):
    peer.opening = b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n"
    assert await reader_of((await peer.post()).content)(bool) == b""


async def test_errors_reach_a_reader_that_waits(peer):
    peer.opening = STREAM
    response = await peer.post()
    read = reader_of(response.content)
    peer.write(chunked(b"a"))
    with pytest.raises(ZeroDivisionError):
        await read(lambda data: 1 / 0)
    peer.writers[-1].close()
    with pytest.raises(aiohttp.ClientPayloadError):
        await read(bool)
    response.release()


@pytest.mark.parametrize("seed", range(12))
async def test_every_byte_comes_once_and_in_order_without_waiting_for_more(peer, seed):
    """Bursts are large enough to pause the connection, and the reader takes, declines and dawdles."""
    random = Random(seed)
    peer.opening = STREAM
    read = reader_of((await peer.post()).content)
    sent, got = bytearray(), bytearray()
    has_all = asyncio.Event()

    def keep(data):
        got.extend(data)
        if len(got) == len(sent):
            has_all.set()
        return True

    async def read_all():
        while data := await read(lambda data: random.random() < 0.7 and keep(data)):
            keep(data)
            await asyncio.sleep(random.choice([0, 0, 0.003]))

    reading = asyncio.create_task(read_all())
    for _ in range(30):
        size = random.choice([1, 20, 300] * 3 + [300_000])
        pieces = [random.randbytes(size) for _ in range(random.randint(1, 6))]
        sent.extend(b"".join(pieces))
        has_all.clear()
        peer.write(chunked(*pieces))
        await asyncio.wait_for(has_all.wait(), 5)
    peer.write(chunked(b""))
    await asyncio.wait_for(reading, 5)
    assert got == sent


async def test_a_pause_that_the_parser_acts_on_late_holds_nothing_back(peer):
    """aiohttp pauses at a number of unread chunks, and its parser stops only in the next burst."""
    peer.opening = STREAM
    content = (await peer.post()).content
    count = content._high_water_chunks + 1
    peer.write(chunked(*[b"x"] * count))
    while content.total_bytes < count:
        await asyncio.sleep(0.001)
    read = reader_of(content)
    assert await read() == b"x" * count
    peer.write(chunked(b"a", b"b", b"c"))
    got = b""
    while got != b"abc":
        got += await asyncio.wait_for(read(lambda data: False), 2)


async def test_a_compressed_stream_is_unpacked_a_little_at_a_time(peer):
    packed = gzip.compress(bytes(50_000_000))
    peer.opening = STREAM.replace(b"\r\n\r\n", b"\r\ncontent-encoding: gzip\r\n\r\n")
    read = reader_of((await peer.post()).content)
    peer.write(chunked(packed, b""))
    sizes = []
    while data := await read(lambda data: False):
        sizes.append(len(data))
    assert sum(sizes) == 50_000_000
    assert max(sizes) < 2_000_000


async def test_a_switch_of_protocols_is_not_waited_out(peer):
    peer.opening = b"HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n"
    response = await asyncio.wait_for(peer.post(), 2)
    assert (response.status, await response.content.read()) == (101, b"")


@pytest.mark.parametrize("take", [None, lambda data: False])
async def test_broken_framing_fails_a_body_at_once_and_after_what_came_before(peer, take):
    peer.opening = STREAM
    response = await peer.post()
    read = reader_of(response.content)
    peer.write(chunked(b"last") + b"not a size\r\n")
    assert await read(take) == b"last"
    with pytest.raises(aiohttp.ClientPayloadError):
        await asyncio.wait_for(read(take), 2)
    response.release()


async def test_a_body_that_was_not_all_sent_is_dropped_with_its_connection(peer, monkeypatch):
    monkeypatch.setattr("proxy.upstreams.posting._LARGE_BODY", 64 << 20)  # More than the kernel takes.
    peer.opening = b""
    posting = asyncio.create_task(peer.post(bytes(32 << 20)))
    while not peer.writers:
        await asyncio.sleep(0)
    peer.writers[0].transport.pause_reading()
    (connection,) = peer.session.connector._acquired
    closed = connection.closed
    peer.write(OK)
    assert await (await posting).content.read() == b"{}"
    await asyncio.wait_for(closed, 2)
    peer.writers[0].close()


class RefusesUnread(BaseHTTPRequestHandler):
    """Python's own server takes a body that was left unread for the next request's start, and quotes it."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.wfile.write(OK.replace(b"200 OK", b"401 Unauthorized"))

    def log_message(self, *_):
        pass


@pytest.mark.parametrize("credentials", ["", "u:p@"], ids=["directly", "by the session"])
async def test_a_refused_body_never_reaches_the_next_caller(peer, credentials):
    with ThreadingHTTPServer(("127.0.0.1", 0), RefusesUnread) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://{credentials}127.0.0.1:{server.server_port}/"
        answers = []
        for body in b'{"text": "a secret"}', b"{}":
            response = await peer.post(body, url)
            answers.append((response.status, await response.content.read()))
        server.shutdown()
    assert answers == [(401, b"{}")] * 2
