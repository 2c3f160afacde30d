"""Where `divmon replay` finds the view."""

from monitor.web.views.fleet import FleetView

__all__ = ["FleetView"]
