"""`divmon hook`, which a coding agent starts before and after each of its calls.

Loading the rules takes many times as long as judging a call. So the first event is handled in its own process, which
then starts a resident one, and `relay` hands later events to that. All state is in files, and either can go on with it.
"""
