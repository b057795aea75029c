"""The gateway around the memory layer: config, keys, routes, upstreams and the command line."""
