"""One module for each agent framework. Each imports only its own, and all of them rest on `runs`."""
