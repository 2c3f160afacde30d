"""The earlier name of `RowBuffer`."""

from monitor.stats.drift.reorder import RowBuffer

Hold = RowBuffer
