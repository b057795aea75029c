"""The providers that need a package which litellm does not install."""

from importlib.util import find_spec

_GOOGLE = (
    "google.auth",
    'Run: pip install "litellm[google]". Then set GOOGLE_APPLICATION_CREDENTIALS, VERTEXAI_PROJECT and '
    "VERTEXAI_LOCATION. For Gemini with only GEMINI_API_KEY, name the model gemini/NAME.",
)
# For each provider, the module that it imports and what to do without it.
_NEEDS = {
    "vertex_ai": _GOOGLE,
    "vertex_ai_beta": _GOOGLE,
    "oci": ("cryptography", "Run: pip install cryptography"),
    "vllm": ("vllm", "For a vLLM server, name the model hosted_vllm/NAME and set `api_base`."),
}


def missing_package(provider: str) -> str | None:
    """What the provider lacks on this machine and the remedy, or None if it lacks nothing."""
    if provider not in _NEEDS:
        return None
    module, remedy = _NEEDS[provider]
    if _is_installed(module):
        return None
    return f"{provider}/ models need the Python module {module}, which is not installed. {remedy}"


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # Its parent package is missing.
        return False
