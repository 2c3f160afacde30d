"""The forms that a file of records may have, each turned into JSON records."""
