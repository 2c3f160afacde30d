import pytest
from aiokafka.record._crc32c import crc
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from monitor.broker.protocol.fetcher import _committed


def batch(base_offset, header):
    builder = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, 1 << 20)
    builder.append(0, 5000, None, b"first", [("HEAD", b"x")])
    builder.append(1, 5007, b"key", None, [])
    data = bytes(builder.build()).replace(b"HEAD", header)
    return base_offset.to_bytes(8) + data[8:17] + crc(data[21:]).to_bytes(4) + data[21:]


@pytest.mark.parametrize("headers", [(b"good", b"bad\xff"), (b"bad\xff", b"good")])
def test_a_header_name_that_is_not_utf8_loses_no_record(headers):
    found = _committed(batch(10, headers[0]) + batch(12, headers[1]), [], 11)
    assert [(r.offset, r.timestamp, r.key, r.value) for records, _ in found for r in records] == [
        (11, 5007, b"key", None),
        (12, 5000, None, b"first"),
        (13, 5007, b"key", None),
    ]
