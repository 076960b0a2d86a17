"""What each model is known to refuse, and who says so. `fitting.py` applies the rows in order.

Models are patterns for a whole name without its date, so a name that is not listed here matches no row.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..jsontext import Json
from ..paths import value_at
from . import gemini_parts, remedies
from .remedies import Remedy, drop, drop_item, limit, rename, shorten, swap

SAMPLING_VERSION = "2023-06-01"  # the last `anthropic-version` that takes these fields
CLAUDE_SAMPLING = ("temperature", "top_p", "top_k")


class Models(NamedTuple):
    apis: tuple[str, ...]
    pattern: str


class Condition(NamedTuple):
    words: str  # ends the sentence "MODEL refuses it …"
    holds: Callable[[Json, Mapping[str, str]], bool]  # of a request and its headers


class Refusal(NamedTuple):
    models: Models
    remedies: Sequence[Remedy]
    source: str
    when: Condition = Condition("", lambda body, headers: True)


def _claude(*names: str, apis: tuple[str, ...] = ("anthropic",)) -> Models:
    return Models(apis, f"claude-({'|'.join(names)})")


def _converse(*names: str) -> Models:
    return _claude(*names, apis=("bedrock",))


def _gemini(pattern: str) -> Models:
    return Models(("gemini",), f"(models/)?gemini-{pattern}")


def _gpt(*names: str, apis: tuple[str, ...] = ("openai", "openai-responses")) -> Models:
    return Models(apis, "|".join(names))


def _chat(*names: str) -> Models:
    return _gpt(*names, apis=("openai",))


def _thinking(*kinds: str, path: str = "thinking") -> Condition:
    return Condition(
        f"with thinking {' or '.join(kinds)}", lambda body, headers: value_at(body, f"{path}.type") in kinds
    )


def _beside(*fields: str) -> Condition:
    return Condition(
        f"beside {' or '.join(fields)}",
        lambda body, headers: any(value_at(body, field) not in (None, []) for field in fields),
    )


def _effort(**replacements: str) -> list[Remedy]:
    return [swap("reasoning_effort", **replacements), swap("reasoning.effort", **replacements)]


def _most_output(tokens: int) -> list[Remedy]:
    fields = ("max_tokens", "max_completion_tokens", "max_output_tokens", "inferenceConfig.maxTokens")
    return [limit(field, 0, tokens) for field in fields]


def _drop_from_config(*paths: str) -> list[Remedy]:
    """The SDK leaves the inner fields of Gemini's settings in snake case."""
    return [drop(f"generationConfig.{path}") for path in paths]


def _effort_of(body: Json) -> str | None:
    return body.get("reasoning_effort") or value_at(body, "reasoning.effort")


_ON_NEW_VERSION = Condition(
    "on the current API version", lambda body, headers: headers.get("anthropic-version") != SAMPLING_VERSION
)
_REASONING_ASKED = Condition("while it reasons", lambda body, headers: _effort_of(body) not in (None, "none"))
_REASONING_NOT_OFF = Condition("while it reasons", lambda body, headers: _effort_of(body) != "none")
_TOOLS_AND_REASONING_ASKED = Condition(
    "beside tools", lambda body, headers: bool(body.get("tools")) and _REASONING_ASKED.holds(body, headers)
)
_TOOLS_AND_REASONING_NOT_OFF = Condition(
    "beside tools", lambda body, headers: bool(body.get("tools")) and _REASONING_NOT_OFF.holds(body, headers)
)
_JSON_BESIDE_FUNCTIONS = Condition(
    "beside functions",
    lambda body, headers: any(
        gemini_parts.field(entry, "functionDeclarations") for entry in gemini_parts.listed(body.get("tools"))
    ),
)
_UNSTORED = Condition("without `store`", lambda body, headers: not body.get("store"))

# Claude, by generation
_V3 = r"3-(opus|sonnet|haiku)"
_V3_5 = r"3-5-(sonnet|haiku)"
_V4_0 = r"3-7-sonnet|(opus|sonnet)-4(-0)?"
_V4_5 = r"(opus|sonnet|haiku)-4-5"
_V4_6 = r"(opus|sonnet)-4-6"
_BEFORE_4_5 = (_V3, _V3_5, _V4_0, "opus-4-1")
_FROM_4_7 = (r"opus-4-[78]", r"(opus|sonnet)-5(-[56])?", "haiku-5-5", r"(fable|mythos)-5(-[12])?")
_CLAUDE = (*_BEFORE_4_5, _V4_5, _V4_6, *_FROM_4_7)
_ALWAYS_THINKS = (r"(fable|mythos)-5(-[12])?", r"opus-5-[56]", "sonnet-5-6")

# OpenAI, by how a model reasons
_GPT_4O = r"gpt-4o(-mini)?"
_GPT_4_1 = r"gpt-4\.1(-mini|-nano)?"
_TURBO = r"gpt-(3\.5|4)-turbo"
_NEVER_REASONS = (_TURBO, "gpt-4", _GPT_4O, _GPT_4_1, "gpt-5-chat")
_O_SERIES = r"o[13](-mini|-pro)?|o4-mini"
_GPT_5 = r"gpt-5(-mini|-nano)?"
_GPT_5_4 = r"gpt-5\.4(-mini|-nano)?"
_PRO = r"gpt-5\.[245]-pro"
_FIXED_EFFORT = r"gpt-5\.[123]-chat"
_REASONS_IF_ASKED = (r"gpt-5\.[12]", r"gpt-5\.3-codex", _GPT_5_4)
_FROM_5_6_OPTIONAL = (r"gpt-5\.6(-sol|-terra|-luna)?", r"gpt-6-(sol|luna)", r"gpt-6\.1-terra")
_FROM_6_ALWAYS = (r"gpt-6(\.[23])?-astra", r"gpt-6\.[12]-sol")
_GPTS_THAT_REASON = (
    *(_GPT_5, "gpt-5-pro", _PRO, _FIXED_EFFORT, r"gpt-5(\.1)?-codex(-max|-mini)?", r"gpt-5\.5"),
    *_FROM_5_6_OPTIONAL,
    *_FROM_6_ALWAYS,
)
_REASONS_BY_DEFAULT = (_O_SERIES, *_GPTS_THAT_REASON)
_REASONS = (*_REASONS_IF_ASKED, *_REASONS_BY_DEFAULT)
_OPENAI = (*_NEVER_REASONS, *_REASONS)
_GPT_SAMPLING = ("temperature", "top_p", "frequency_penalty", "presence_penalty", "logit_bias", "top_logprobs")

_COHERE = Models(("cohere", "cohere-v1"), r"(command|north|c4ai)(-.+)?")
_GEMINI = _chat(r"(models/|google/)?gemini-\d.+")
_GEMINI_3 = _chat(r"(models/|google/)?gemini-3[.-].+")
_MISTRAL = _chat(r"(mistralai/|open-)?(mistral|mixtral|ministral|magistral|codestral|devstral|pixtral)-[^:]+")

_EITHER = ("anthropic", "bedrock")
_CONVERSE_THINKING = "additionalModelRequestFields.thinking"

_GEMINI_PROFILES = "pydantic-ai 2.85, profiles/google.py"
_CLAUDE_PROFILES = "pydantic-ai 2.85, profiles/anthropic.py"
_GPT_PROFILES = "pydantic-ai 2.85, profiles/openai.py"
_CLAUDE_DOCS = "https://platform.claude.com/docs/en/"
_CHAT_PARAMETERS = "openai 3.76, types/chat/completion_create_params.py"
_COHERE_PARAMETERS = "cohere 7.4, v2/raw_client.py"

REFUSALS = (
    # Claude: sampling
    Refusal(_claude(*_FROM_4_7), [*map(drop, CLAUDE_SAMPLING)], _CLAUDE_PROFILES),
    Refusal(_claude(*_CLAUDE), [*map(drop, CLAUDE_SAMPLING)], _CLAUDE_DOCS + "api/versioning", _ON_NEW_VERSION),
    Refusal(_claude(_V4_5, _V4_6), [drop("top_p")], _CLAUDE_PROFILES, _beside("temperature")),
    # Claude: length
    Refusal(_claude(_V3, apis=_EITHER), _most_output(4_096), _CLAUDE_PROFILES),
    Refusal(_claude(_V3_5, apis=_EITHER), _most_output(8_192), _CLAUDE_PROFILES),
    Refusal(_claude(_V4_5, apis=_EITHER), _most_output(64_000), _CLAUDE_PROFILES),
    Refusal(_claude(_V4_6, *_FROM_4_7, apis=_EITHER), _most_output(128_000), _CLAUDE_PROFILES),
    # Claude: thinking
    Refusal(_claude(*_FROM_4_7), [remedies.think_adaptively], _CLAUDE_PROFILES, _thinking("enabled")),
    Refusal(_claude(*_BEFORE_4_5, _V4_5), [drop("thinking")], _CLAUDE_PROFILES, _thinking("adaptive")),
    Refusal(_claude(*_ALWAYS_THINKS), [drop("thinking")], _CLAUDE_PROFILES, _thinking("disabled", "between_tools")),
    Refusal(_claude("sonnet-5-5"), [swap("thinking.type", disabled="between_tools")], _CLAUDE_PROFILES),
    Refusal(
        _claude(*_BEFORE_4_5, _V4_5, _V4_6, r"opus-4-[78]", r"(opus|sonnet)-5", "haiku-5-5"),
        [swap("thinking.type", between_tools="disabled")],
        _CLAUDE_PROFILES,
    ),
    Refusal(
        _claude(_V4_5), [remedies.keep_budget_below_limit], "anthropic 2.25, types/thinking_config_enabled_param.py"
    ),
    # Claude: effort and other options
    Refusal(_claude(*_BEFORE_4_5, r"(sonnet|haiku)-4-5"), [drop("output_config.effort")], _CLAUDE_PROFILES),
    Refusal(_claude("opus-4-5"), [swap("output_config.effort", xhigh="high", max="high")], _CLAUDE_PROFILES),
    Refusal(_claude(_V4_6), [swap("output_config.effort", xhigh="high")], _CLAUDE_PROFILES),
    Refusal(
        _claude("opus-5", r"(sonnet|haiku)-5-5"),
        [swap("output_config.effort", xhigh="high", max="high")],
        _CLAUDE_PROFILES,
        _thinking("disabled", "between_tools"),
    ),
    Refusal(_claude(*_BEFORE_4_5, _V4_5, _V4_6), [drop("output_config.task_budget")], _CLAUDE_PROFILES),
    Refusal(_claude(_V3, _V3_5, _V4_0), [drop("output_config.format")], _CLAUDE_PROFILES),
    Refusal(
        _claude(
            *_BEFORE_4_5, _V4_5, "sonnet-4-6", r"sonnet-5(-[56])?", "haiku-5-5", "opus-5-6", r"(fable|mythos)-5(-1)?"
        ),
        [drop("speed")],
        _CLAUDE_PROFILES,
    ),
    # Claude: tools and history
    Refusal(
        _claude(r"(fable|mythos)-5-[12]", r"(opus|sonnet)-5-[56]", apis=_EITHER),
        [remedies.unforce_tools],
        _CLAUDE_PROFILES,
    ),
    Refusal(_claude(*_CLAUDE), [remedies.unforce_tools], _CLAUDE_PROFILES, _thinking("enabled")),
    Refusal(
        _claude("sonnet-5-6", apis=_EITHER),
        [remedies.drop_unknown_keywords],
        _CLAUDE_DOCS + "models/sonnet-5-6/whats-new-sonnet-5-6",
    ),
    Refusal(
        _claude(_V4_6, *_FROM_4_7, apis=_EITHER),
        [remedies.drop_prefill],
        _CLAUDE_DOCS + "about-claude/models/migration-guide",
    ),
    Refusal(_claude(*_BEFORE_4_5, _V4_5, _V4_6, "opus-4-7"), [remedies.say_system_as_user], _CLAUDE_PROFILES),
    Refusal(_claude("sonnet-5"), [remedies.say_system_as_user], _CLAUDE_PROFILES),  # it answers, but ignores them
    # Claude behind Converse
    Refusal(
        _converse(*_FROM_4_7), [drop("inferenceConfig.temperature"), drop("inferenceConfig.topP")], _CLAUDE_PROFILES
    ),
    Refusal(
        _converse(_V4_5, _V4_6),
        [drop("inferenceConfig.topP")],
        _CLAUDE_PROFILES,
        _beside("inferenceConfig.temperature"),
    ),
    Refusal(
        _converse(*_CLAUDE), [limit("inferenceConfig.temperature", 0, 1)], "botocore 1.45, bedrock-runtime's model"
    ),
    Refusal(_converse(*_FROM_4_7), [remedies.think_adaptively_on_bedrock], _CLAUDE_PROFILES),
    Refusal(
        _converse(*_BEFORE_4_5, _V4_5),
        [drop(_CONVERSE_THINKING)],
        _CLAUDE_PROFILES,
        _thinking("adaptive", path=_CONVERSE_THINKING),
    ),
    Refusal(_converse(_V3, _V3_5, _V4_0), [drop("outputConfig.textFormat")], _CLAUDE_PROFILES),
    # Gemini
    Refusal(_gemini(r"(?![12][.-]).+"), [remedies.sign_calls], "pydantic-ai 2.85, models/google.py"),
    Refusal(_gemini(r"(1\.|2\.0).+"), _drop_from_config("thinkingConfig"), _GEMINI_PROFILES),
    Refusal(
        _gemini(r"2\.5.+"),
        _drop_from_config("thinkingConfig.thinkingLevel", "thinkingConfig.thinking_level"),
        _GEMINI_PROFILES,
    ),
    Refusal(_gemini(r"[12]\..+"), [drop("toolConfig.includeServerSideToolInvocations")], _GEMINI_PROFILES),
    Refusal(
        _gemini(r"[12]\..+"),
        _drop_from_config("responseMimeType", "responseJsonSchema", "responseSchema"),
        _GEMINI_PROFILES,
        _JSON_BESIDE_FUNCTIONS,
    ),
    # OpenAI: reasoning effort
    Refusal(
        _gpt(*_NEVER_REASONS),
        [drop("reasoning_effort"), drop("reasoning"), drop_item("include", "reasoning.encrypted_content")],
        "https://github.com/pydantic/pydantic-ai/issues/2865",
    ),
    Refusal(_gpt(_O_SERIES), _effort(none="low", minimal="low", xhigh="high", max="high"), _GPT_PROFILES),
    Refusal(_gpt(_GPT_5), _effort(none="minimal", xhigh="high", max="high"), _GPT_PROFILES),
    Refusal(
        _gpt("gpt-5-pro"),
        _effort(none="high", minimal="high", low="high", medium="high", xhigh="high", max="high"),
        _GPT_PROFILES,
    ),
    Refusal(_gpt(_PRO), _effort(none="medium", minimal="medium", low="medium", max="xhigh"), _GPT_PROFILES),
    Refusal(
        _gpt(_FIXED_EFFORT),
        _effort(none="medium", minimal="medium", low="medium", high="medium", xhigh="medium", max="medium"),
        _GPT_PROFILES,
    ),
    Refusal(_gpt(*_REASONS_IF_ASKED, r"gpt-5\.5"), _effort(minimal="low", max="xhigh"), _GPT_PROFILES),
    Refusal(_gpt(*_FROM_5_6_OPTIONAL), _effort(minimal="low"), _GPT_PROFILES),
    Refusal(_gpt(*_FROM_6_ALWAYS), _effort(none="low", minimal="low"), _GPT_PROFILES),
    Refusal(_chat(*_REASONS), _effort(max="xhigh"), _GPT_PROFILES),
    # OpenAI: tools on Chat Completions
    Refusal(_chat(*_FROM_6_ALWAYS), [remedies.point_to_responses], _GPT_PROFILES, _TOOLS_AND_REASONING_NOT_OFF),
    Refusal(_chat(*_FROM_5_6_OPTIONAL), [remedies.turn_reasoning_off], _GPT_PROFILES, _TOOLS_AND_REASONING_NOT_OFF),
    Refusal(_chat(_GPT_5_4), [remedies.turn_reasoning_off], _GPT_PROFILES, _TOOLS_AND_REASONING_ASKED),
    # OpenAI: sampling and length
    Refusal(_gpt(*_REASONS_IF_ASKED), [*map(drop, _GPT_SAMPLING)], _GPT_PROFILES, _REASONING_ASKED),
    Refusal(_gpt(*_REASONS_BY_DEFAULT), [*map(drop, _GPT_SAMPLING)], _GPT_PROFILES, _REASONING_NOT_OFF),
    Refusal(_chat(r"o3(-pro)?|o4-mini", *_REASONS_IF_ASKED, *_GPTS_THAT_REASON), [drop("stop")], _CHAT_PARAMETERS),
    Refusal(_chat(*_REASONS), [rename("max_tokens", "max_completion_tokens")], _CHAT_PARAMETERS),
    Refusal(_chat(*_OPENAI), [shorten("stop", 4)], _CHAT_PARAMETERS),
    Refusal(_chat(*_OPENAI), [drop("metadata")], "https://github.com/spiceai/spiceai/pull/5231", _UNSTORED),
    Refusal(_gpt(_TURBO), _most_output(4_096), "https://github.com/openai/openai-python/issues/687"),
    Refusal(_gpt(_GPT_4O), _most_output(16_384), "https://github.com/enoch3712/ExtractThinker/issues/346"),
    Refusal(_gpt(_GPT_4_1), _most_output(32_768), "https://vercel.com/ai-gateway/models/gpt-4.1-fast.md"),
    Refusal(
        _gpt(*_OPENAI, apis=("openai-responses",)),
        [limit("max_output_tokens", 16, math.inf)],
        "https://github.com/vectorize-io/hindsight/issues/58",
    ),
    Refusal(_chat("o1-mini"), [remedies.say_system_as_user], _GPT_PROFILES),
    # Other vendors' compatible endpoints
    Refusal(_GEMINI_3, [remedies.sign_calls], "https://github.com/NousResearch/hermes-agent/issues/66587"),
    Refusal(_GEMINI, [drop("store"), drop("metadata")], "https://github.com/ed-donner/agents/issues/45"),
    Refusal(_MISTRAL, [drop("store")], "https://github.com/Gitlawb/openclaude/pull/959"),
    Refusal(_MISTRAL, [remedies.shorten_call_ids], "https://github.com/langchain-ai/langchain/pull/24668"),
    # Cohere
    Refusal(_COHERE, [shorten("stop_sequences", 5), limit("p", 0.01, 0.99)], _COHERE_PARAMETERS),
    Refusal(_COHERE, [limit("frequency_penalty", 0, 1), limit("presence_penalty", 0, 1)], _COHERE_PARAMETERS),
    Refusal(
        _COHERE, [drop("response_format")], "cohere 7.4, types/response_format_v2.py", _beside("tools", "documents")
    ),
    Refusal(
        Models(("cohere",), r"(command-a-plus|north-mini-code)(-.+)?"),
        [remedies.drop_plans],
        "users' reports of Cohere's 400; not in its documents",
    ),
)
