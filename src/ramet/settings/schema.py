"""The type and the default of every setting. A field name is the key in config.toml."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from ramet.settings.environment_policy import EnvironmentPolicy
from ramet.settings.host_patterns import parse_host_pattern
from ramet.settings.mcp_servers import McpServerSettings
from ramet.settings.permissions import Permissions, SandboxMode
from ramet.settings.providers import EditTool, Price, ProviderSettings

ApprovalPolicy = Literal["on-request", "suspend", "never", "allow"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"]
_PositiveInt = Annotated[int, Meta(ge=1)]
_NonNegativeInt = Annotated[int, Meta(ge=0)]


class AgentSettings(Struct, frozen=True, kw_only=True):
    """The `[agents]` table."""

    max_concurrent: _PositiveInt = 8
    max_total: _NonNegativeInt = 200
    max_depth: _NonNegativeInt = 4
    max_requests: _PositiveInt = 2000
    max_loaded: _NonNegativeInt = 64
    max_fix_attempts: _NonNegativeInt = 3
    budget_tokens: _PositiveInt | None = None
    budget_usd: Annotated[float, Meta(gt=0)] | None = None
    proactive: bool = False
    wake_parents: bool = True
    min_wait_timeout_ms: _NonNegativeInt = 10_000
    default_wait_timeout_ms: _PositiveInt = 30_000
    max_wait_timeout_ms: _PositiveInt = 3_600_000
    default_subagent_model: str | None = None
    default_subagent_reasoning_effort: Effort | None = None
    tools: Literal["v2", "v1"] = "v2"
    code_mode: bool = True

    def __post_init__(self) -> None:
        if not self.min_wait_timeout_ms <= self.default_wait_timeout_ms <= self.max_wait_timeout_ms:
            raise ValueError(
                "min_wait_timeout_ms, default_wait_timeout_ms and max_wait_timeout_ms must be in that order"
            )


class PromptSettings(Struct, frozen=True, kw_only=True):
    """The `[prompts]` table: text that replaces the built-in prompt of the same name."""

    system: str | None = None
    team: str | None = None
    root: str | None = None
    subagent: str | None = None
    explicit: str | None = None
    proactive: str | None = None
    results: str | None = None
    failure: str | None = None
    compact: str | None = None


class ClusterSettings(Struct, frozen=True, kw_only=True):
    """The `[cluster]` table. With `temporal` set to HOST:PORT, a team's children run on workers."""

    temporal: str | None = None
    namespace: str = "default"
    task_queue: str = "ramet"
    tls: bool = False
    api_key_env: str | None = None
    remote: str | None = None


class TracingSettings(Struct, frozen=True, kw_only=True):
    """The `[tracing]` table."""

    endpoint: str | None = None
    content: bool = False


class Settings(Struct, frozen=True, kw_only=True):
    """The top-level table."""

    model: str | None = None
    reasoning_effort: Effort | None = None
    context_window: Annotated[int, Meta(ge=1024)] | None = None
    edit_tool: Literal["auto", EditTool] = "auto"
    sandbox_mode: SandboxMode = "workspace-write"
    sandbox_backend: Literal["auto", "bubblewrap", "landlock", "seatbelt"] = "auto"
    change_detection: Literal["auto", "scan"] = "auto"
    writable_roots: tuple[str, ...] = ()
    deny_read: tuple[str, ...] = ()
    allow_read: tuple[str, ...] = ()
    network_access: bool = False
    allowed_domains: tuple[str, ...] = ()
    approval_policy: ApprovalPolicy = "on-request"
    worktree_setup: str | None = None
    project_doc_max_bytes: Annotated[int, Meta(ge=0, le=8_000_000)] = 32_768
    project_doc_fallback_filenames: tuple[str, ...] = ()
    log_http: str | None = None
    shell_environment_policy: EnvironmentPolicy = EnvironmentPolicy()
    agents: AgentSettings = AgentSettings()
    prompts: PromptSettings = PromptSettings()
    providers: dict[str, ProviderSettings] = {}
    prices: dict[str, Price] = {}
    model_aliases: dict[str, str] = {}
    mcp_servers: dict[str, McpServerSettings] = {}
    cluster: ClusterSettings = ClusterSettings()
    tracing: TracingSettings = TracingSettings()

    def __post_init__(self) -> None:
        for entry in self.allowed_domains:
            parse_host_pattern(entry)

    @property
    def permissions(self) -> Permissions:
        return Permissions(self.sandbox_mode, self.writable_roots, self.network_access)
