"""The HTTP server: its process, its limits, who may call, and the API that it serves."""
