"""A proxy before a broker that refuses zstd batches, with the error that Azure Event Hubs gives."""

import socket
import socketserver
import struct
import threading
from contextlib import suppress
from io import BytesIO

PRODUCE, ZSTD, UNSUPPORTED_FOR_MESSAGE_FORMAT = 0, 4, 43
_ATTRIBUTES = 22  # where a batch's codec is


class ZstdRefuser(socketserver.ThreadingTCPServer):
    daemon_threads = True
    block_on_close = False

    def __init__(self, broker_port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.broker_port, self.port = broker_port, self.server_address[1]
        self.refused = 0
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
                if reply := _refusal(BytesIO(request)):
                    self.server.refused += 1
                else:
                    broker.sendall(struct.pack(">i", len(request)) + request)
                    reply = _sized(replies, ">i")
                self.wfile.write(struct.pack(">i", len(reply)) + reply)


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
