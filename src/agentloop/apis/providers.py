"""Each provider's hosts, and the variables and headers that give clients a base URL and a key."""

from typing import NamedTuple
from urllib.parse import urlsplit


class Variable(NamedTuple):
    """An environment variable from which some clients take their server's URL."""

    name: str
    default: str | None = None
    """The URL that clients use when it is unset, if that is the provider's own API."""
    recorded: bool = True
    """Whether recording sets it, and not only replay. Some requests are signed with their host."""
    has_fallback: bool = False
    """Whether clients have a default server when it is unset, though we cannot say which."""


class Provider(NamedTuple):
    variables: tuple[Variable, ...]
    """The variables that set a base URL, the usual one first."""
    hosts: tuple[str, ...]
    """The public hosts that serve its APIs, with its own first. `*` stands for any text."""
    models: str
    """A regular expression that matches the start of its own models' names."""
    key_variables: tuple[str, ...]
    """Where its own SDK looks for a key, the usual one first."""
    other_keys: tuple[str, ...]
    """The variables with keys for other clients, or for other servers of its APIs."""
    key_header: tuple[str, str]
    """The name of the header that holds the key, and the prefix before the key."""
    dummy_key: str
    """Shaped like a real key, so that a replay masks it wherever the recorded one was masked."""
    rate_limit_headers: tuple[str, ...] = ()
    """Name prefixes of the extra response headers that are recorded with a failure."""
    beta_header: str | None = None
    """The request header that turns beta features on."""
    cloud_switches: tuple[str, ...] = ()
    """Name prefixes of the variables that switch its clients to a cloud platform."""


KEY_HEADERS = ("authorization", "x-api-key", "api-key")
"""The headers that may hold an API key, besides each provider's own `key_header`."""
KEY_PARAMETERS = ("key", "api-key", "api_key", "access_token")

_GOOGLE = "https://generativelanguage.googleapis.com"
_VERTEX = ("*aiplatform.googleapis.com", "aiplatform.*.rep.googleapis.com")
_SHARED_CLOUDS = ("*.services.ai.azure.com", "bedrock-mantle.*.api.aws")
_ROUTERS = ("openrouter.ai", "opencode.ai", "ai-gateway.vercel.sh", "gateway.ai.cloudflare.com")
_BEDROCK = ("bedrock-runtime.*.amazonaws.com", "bedrock-runtime-fips.*.amazonaws.com")


def host_of(url: str) -> str | None:
    """Return a URL's host, with its port unless that is 443. None if it is not a web URL."""
    try:
        parts = urlsplit(url.strip())
        port = parts.port or {"http": 80, "ws": 80, "https": 443, "wss": 443}[parts.scheme]
    except (ValueError, KeyError):
        return None
    if not parts.hostname:
        return None
    name = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    return name if port == 443 else f"{name}:{port}"


def _only_in_replay(*names: str) -> tuple[Variable, ...]:
    return tuple(Variable(name, recorded=False, has_fallback=True) for name in names)


ANTHROPIC_PROVIDER = Provider(
    variables=(
        Variable("ANTHROPIC_BASE_URL", "https://api.anthropic.com"),
        Variable("ANTHROPIC_API_BASE"),  # LiteLLM
        Variable("ANTHROPIC_API_URL"),  # LangChain
        *_only_in_replay("ANTHROPIC_BEDROCK_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL"),
        *_only_in_replay("ANTHROPIC_BEDROCK_MANTLE_BASE_URL", "ANTHROPIC_AWS_BASE_URL"),
        *_only_in_replay("ANTHROPIC_GOOGLE_CLOUD_BASE_URL"),
        # Its client refuses a base URL together with a resource name, so it is not set by default.
        Variable("ANTHROPIC_FOUNDRY_BASE_URL", recorded=False),
    ),
    hosts=(
        *("api.anthropic.com", "aws-external-anthropic.*.api.aws"),
        *(*_BEDROCK, *_VERTEX, *_SHARED_CLOUDS, *_ROUTERS),
    ),
    models="claude-",
    key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    other_keys=("ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_AWS_API_KEY"),
    key_header=("x-api-key", ""),
    dummy_key="sk-ant-dummy-for-agentloop-replay",
    rate_limit_headers=("anthropic-ratelimit-",),
    beta_header="anthropic-beta",
)

OPENAI_PROVIDER = Provider(
    variables=(
        Variable("OPENAI_BASE_URL", "https://api.openai.com/v1"),
        Variable("OPENAI_API_BASE"),  # LangChain and LiteLLM
        Variable("AZURE_OPENAI_ENDPOINT"),
        Variable("AZURE_API_BASE"),  # this and the next three are LiteLLM's
        Variable("OPENROUTER_API_BASE", has_fallback=True),
        Variable("HOSTED_VLLM_API_BASE"),
        Variable("LITELLM_PROXY_API_BASE"),
        Variable("OLLAMA_BASE_URL"),  # pydantic-ai
        *_only_in_replay("OPENAI_WEBSOCKET_BASE_URL", "AWS_BEDROCK_BASE_URL"),
    ),
    hosts=(
        *("api.openai.com", "*.api.openai.com", "chatgpt.com"),
        *("*.openai.azure.com", "*.cognitiveservices.azure.com", *_SHARED_CLOUDS, *_ROUTERS),
        *("api.githubcopilot.com", "api.*.githubcopilot.com", "models.github.ai", "api.x.ai"),
        *("api.deepseek.com", "api.mistral.ai", "api.groq.com", "api.cerebras.ai", "api.z.ai"),
        *("api.together.xyz", "api.together.ai", "api.fireworks.ai", "api.moonshot.ai"),
        *("api.perplexity.ai", "router.huggingface.co"),
    ),
    models=r"(ft:)?(gpt-(?!oss)|chatgpt-|codex-|o\d)",
    key_variables=("OPENAI_API_KEY",),
    other_keys=(
        *("CODEX_API_KEY", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN", "AZURE_API_KEY"),
        *("OPENROUTER_API_KEY", "LITELLM_PROXY_API_KEY", "AI_GATEWAY_API_KEY"),
    ),
    key_header=("authorization", "Bearer "),
    dummy_key="sk-dummy0for0agentloop0replay",
    rate_limit_headers=("x-ratelimit-",),
    beta_header="openai-beta",
    # Node's Azure client prefers OPENAI_BASE_URL to its endpoint, or refuses to start.
    cloud_switches=("AZURE_OPENAI_", "OPENAI_API_VERSION"),
)

GOOGLE_PROVIDER = Provider(
    variables=(
        Variable("GOOGLE_GEMINI_BASE_URL", _GOOGLE),
        Variable("GEMINI_API_BASE", f"{_GOOGLE}/v1beta"),  # LiteLLM
        Variable("GOOGLE_VERTEX_BASE_URL", has_fallback=True),
        *_only_in_replay("CODE_ASSIST_ENDPOINT"),  # Gemini CLI with a Google login
    ),
    hosts=("generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", *_VERTEX),
    models="(models/)?gemini-",
    key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    other_keys=("GOOGLE_GENERATIVE_AI_API_KEY",),
    key_header=("x-goog-api-key", ""),
    dummy_key="AIza" + "-dummy-for-agentloop-replay".ljust(35, "0"),
    # A client switched to Vertex only by these variables would obey GOOGLE_GEMINI_BASE_URL.
    cloud_switches=("GOOGLE_GENAI_USE_",),
)

BEDROCK_PROVIDER = Provider(
    variables=_only_in_replay("AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
    hosts=_BEDROCK,
    models="arn:aws:bedrock:",
    key_variables=("AWS_BEARER_TOKEN_BEDROCK",),
    other_keys=(),
    key_header=("authorization", "Bearer "),
    dummy_key="dummy-for-agentloop-replay",
    rate_limit_headers=("x-amzn-errortype",),
)
