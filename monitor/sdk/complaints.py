from monitor.sdk.log import warn as complain

__all__ = ["complain"]
