"""A proxy before a broker. It refuses zstd batches as Azure Event Hubs does, and can delay a commit."""

import socket
import socketserver
import struct
import threading
from contextlib import suppress
from io import BytesIO

PRODUCE, END_TXN, ZSTD, UNSUPPORTED_FOR_MESSAGE_FORMAT = 0, 26, 4, 43
_ATTRIBUTES = 22  # where a batch's codec is


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    block_on_close = False

    def __init__(self, broker_port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.broker_port, self.port = broker_port, self.server_address[1]
        self.refused = 0
        # Set this, and the next commit gets no answer. It reaches the broker in the middle of a later transaction.
        self.delay_a_commit = False
        self.delayed = None
        self.answers_to_delayed = []  # error codes
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        address = "127.0.0.1", self.server.broker_port
        with (
            suppress(OSError, struct.error),
            socket.create_connection(address) as broker,
            broker.makefile("rb") as replies,
        ):
            while True:
                request = _sized(self.rfile, ">i")
                (key,) = struct.unpack_from(">h", request)
                if key == END_TXN and self.server.delay_a_commit:
                    self.server.delay_a_commit, self.server.delayed = False, request
                    return
                if reply := _refusal(BytesIO(request)):
                    self.server.refused += 1
                else:
                    reply = _exchange(broker, replies, request)
                if key == PRODUCE and b".state" in request and (delayed := self.server.delayed):
                    self.server.delayed = None
                    self.server.answers_to_delayed.append(int.from_bytes(_exchange(broker, replies, delayed)[-2:]))
                self.wfile.write(struct.pack(">i", len(reply)) + reply)


def _exchange(broker, replies, request):
    broker.sendall(struct.pack(">i", len(request)) + request)
    return _sized(replies, ">i")


def _take(stream, layout):
    return struct.unpack(layout, stream.read(struct.calcsize(layout)))


def _sized(stream, layout):
    return stream.read(max(_take(stream, layout)[0], 0))


def _refusal(request):
    """The reply to a Produce request that holds a zstd batch. Only aiokafka compresses, and it sends version 7."""
    key, version, correlation = _take(request, ">hhi")
    if (key, version) != (PRODUCE, 7):
        return None
    _sized(request, ">h"), _sized(request, ">h")  # the client's id and the transaction's
    topics = _take(request, ">hii")[2]
    reply, codecs = struct.pack(">ii", correlation, topics), set()
    for _ in range(topics):
        name, (partitions,) = _sized(request, ">h"), _take(request, ">i")
        reply += struct.pack(">h", len(name)) + name + struct.pack(">i", partitions)
        for _ in range(partitions):
            reply += struct.pack(">ihqqq", *_take(request, ">i"), UNSUPPORTED_FOR_MESSAGE_FORMAT, -1, -1, -1)
            codecs.add(_sized(request, ">i")[_ATTRIBUTES] & 7)
    return reply + struct.pack(">i", 0) if ZSTD in codecs else None
