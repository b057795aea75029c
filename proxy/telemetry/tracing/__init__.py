"""OpenTelemetry in the server. This file decides whether it is on, and imports none of it otherwise.

- sdk.py    where spans go, and the server's traced parts
- calls.py  a span for each call to a provider
"""

import os
from typing import TYPE_CHECKING

from .. import access_log

if TYPE_CHECKING:
    from .sdk import Tracing

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


def start_tracing() -> "Tracing | None":
    """Tracing as the OTEL_* variables ask for it, or None.

    A cluster may set them in every pod, so what cannot be done is logged, and does not stop the server.
    """
    if not (exporters := _exporters()):
        return None
    try:
        from .sdk import Tracing

        return Tracing(exporters)
    except ImportError:
        problem = 'OTEL_* variables ask for traces, but the extra is missing. Run: pip install ".[otel]"'
    except (ValueError, OSError) as error:
        problem = f"An OTEL_* variable is wrong: {error}"
    access_log.write({"event": "tracing_unavailable", "error": problem})
    return None


def _exporters() -> list[str]:
    if setting("OTEL_SDK_DISABLED") == "true":
        return []
    default = "otlp" if any(map(setting, _ENDPOINTS)) else "none"
    names = (setting("OTEL_TRACES_EXPORTER") or default).split(",")
    return [name.strip() for name in names if name.strip() != "none"]


def setting(variable: str) -> str:
    """The value of a variable that names a choice. OpenTelemetry ignores their case."""
    return os.environ.get(variable, "").strip().lower()
