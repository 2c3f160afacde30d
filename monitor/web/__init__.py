"""The live page and the HTML report.

`views` holds what is known of a fleet, and gives it as four resources: the fleet's figures, the groups, a row for each
session, and each session's story. `server` serves them and `report` packs them into one file. The modules in `scripts`
route, search, sort, page and draw, in the same way for both.
"""
