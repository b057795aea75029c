"""One request, from its arrival to its commit. `flow` calls the other modules in order."""
