"""Which of a route's `params` shape an answer, and so are not for a request of our own.

The others say how to reach the provider, who pays, or what protection applies. No list of those could be
complete, and to drop one would be unsafe, so a name that is not known here stays.
"""

from fnmatch import fnmatchcase

from middleware.support import Json, word_set
from middleware.wire import OPENAI_FIELDS

from .protection import is_protective

# All of OpenAI's own fields shape an answer, but for these.
_ABOUT_THE_ACCOUNT = word_set("""metadata model prompt_cache_key prompt_cache_options prompt_cache_retention
    safety_identifier service_tier store user""")

# Other servers' names, in lower case and without underscores, since some write them in camel case.
_SHAPING = word_set("""think* enablethinking reasoning* includereasoning includethoughts effort
    outputconfig outputformat format
    response*schema responsemimetype responsemodalities jsonschema grammar guided* structuredoutputs
    toolconfig container mcpservers searchparameters enablesearch
    max*tokens mintokens numpredict npredict stopsequences stoptokenids ignoreeos candidatecount bestof
    topk topp minp typicalp mirostat* repe*penalty lengthpenalty
    system systeminstruction echo continuefinalmessage addgenerationprompt""")

# These hold more settings, of either kind.
_GROUPS = word_set("""extrabody options google generationconfig inferenceconfig chattemplatekwargs
    thinkingconfig additionalmodelrequestfields""")

_NO_THOUGHT: tuple[object, ...] = (False, "none", "disable", "minimal")
_NO_THOUGHT += ({"type": "disabled"}, {"enabled": False}, {"effort": "none"}, {"effort": "minimal"})


def without_shaping(params: Json) -> Json:
    kept: Json = {}
    for name, value in params.items():
        if _folded(name) in _GROUPS and isinstance(value, dict):
            if inner := without_shaping(value):
                kept[name] = inner
        elif not _shapes(name) or _turns_thought_off(name, value):
            kept[name] = value
    return kept


def _shapes(name: str) -> bool:
    if is_protective(name) or name in _ABOUT_THE_ACCOUNT:
        return False
    return name in OPENAI_FIELDS or any(fnmatchcase(_folded(name), pattern) for pattern in _SHAPING)


def _turns_thought_off(name: str, value: object) -> bool:
    """Without such a setting, a model that thinks by default would be paid to."""
    return ("think" in name or "reasoning" in name) and value in _NO_THOUGHT


def _folded(name: str) -> str:
    return name.lower().replace("_", "")
