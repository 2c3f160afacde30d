"""What the pages know about a fleet, and the part of it that each page shows."""
