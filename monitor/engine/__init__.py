"""Many sessions at once: their order, timers and stored state. Like the core, it does no I/O and reads no clock."""
