"""Keys that their issuers made recognisable, and private keys."""

import re

from .values import Span, is_crossed_out, looks_random

# Every key holds a long run of these characters. Such runs are rare, so the shapes are tried only where one starts.
_KEY_CHARACTERS = bytes(ord("a") if re.match(rb"[\w-]", bytes([code])) else ord(" ") for code in range(256))
_SHORTEST_RUN = b"a" * 15
_KEY = re.compile(
    rb"""
    # What can be stuck to a key's front: the end of an escape or of a terminal's colour code, and a diff's minus.
    (?: (?<=\\)(?:[nrtbf]|u[0-9a-fA-F]{4}) | (?<=%)[0-9A-Fa-f]{2} | (?<=[\[;])\d{0,3}m )?? -?
    (?P<key>
        sk-(?:ant|proj|svcacct|admin|or-v1|lf)-[\w-]{16,} | sk-[A-Za-z0-9]{20,}[\w-]*   # model providers, Langfuse
      | gsk_[A-Za-z0-9]{40,} | hf_[A-Za-z0-9]{30,} | r8_[A-Za-z0-9]{30,}                # Groq, Hugging Face, Replicate
      | lsv2_(?:pt|sk)_\w{24,}                                                          # LangSmith
      | (?:AKIA|ASIA)[A-Z0-9]{16}\b | ABSK[A-Za-z0-9+/]{100,}=*                         # AWS
      | AIza[\w-]{35} | GOCSPX-[\w-]{24,} | (?<=ya29\.)[\w.-]{30,}                      # Google
      | gh[pousr]_[A-Za-z0-9]{30,} | github_pat_\w{30,} | glpat-[\w-]{20,}              # GitHub, GitLab
      | npm_[A-Za-z0-9]{36}\b | pypi-AgE[\w-]{50,} | dckr_pat_[\w-]{24,}                # package registries
      | xox[abeprs]-[A-Za-z0-9-]{10,} | xapp-\d-[A-Za-z0-9-]{20,}                       # Slack
      | (?:(?<=/B[0-9A-Z]{8}/)|(?<=/B[0-9A-Z]{10}/))[A-Za-z0-9]{20,24}\b                # and its webhooks
      | [sr]k_(?:live|test)_[A-Za-z0-9]{16,} | whsec_[A-Za-z0-9]{24,}                   # Stripe
      | shp(?:at|ca|pa|ss)_[0-9a-f]{32} | do[opr]_v1_[0-9a-f]{64} | dapi[0-9a-f]{32}    # Shopify, DigitalOcean, Databricks
      | (?<=\bSG\.)[\w-]{22}\.[\w-]{43} | (?<=\bhvs\.)[\w-]{24,}                        # SendGrid, Vault
      | eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8,}                                         # JSON Web Tokens
        # Names begin like these too, so the rest must look random.
      | (?:sk|csk|xai|pplx|nvapi|tvly)-(?P<rest>[\w-]{20,})
    )
    | [A-Za-z0-9+/]{200,65536}  # an encoded file, passed over in long strides""",
    re.VERBOSE,
)

# Between a private key's lines there may be escapes, quotes, line numbers and a diff's signs.
_GAP = rb"(?:\\+[nrt]|[^A-Za-z-]|-(?!----)){0,40}+"
_PRIVATE_KEY_START = b"-----BEGIN"
_PRIVATE_KEY = re.compile(
    rb"""-----BEGIN%(name)b
    (?:%(gap)b(?:Proc-Type|DEK-Info|Version|Comment):[\w ,.:/()-]{1,80}){0,3}
    (?: (?:%(gap)b%(base64)b{32,}+)++ (?:(?:%(gap)b%(base64)b++){0,2}+%(gap)b-----END%(name)b)?
      | %(gap)bMI(?:%(base64)b++%(gap)b){1,200}+-----END%(name)b
    )"""
    % {b"name": rb"[ A-Z]{0,20}PRIVATE\ KEY(?:\ BLOCK)?-----", b"gap": _GAP, b"base64": rb"(?:[A-Za-z0-9+/=]|\\+/)"},
    re.VERBOSE,
)


def find(data: bytes) -> list[Span]:
    keys: list[Span] = []
    runs = data.translate(_KEY_CHARACTERS) + b" "
    start = runs.find(_SHORTEST_RUN)
    while start >= 0:
        match = _KEY.match(data, start)
        if match and match["key"] and _is_real(match):
            keys.append(match.span("key"))
        end = runs.find(b" ", match.end() if match else start)
        start = runs.find(_SHORTEST_RUN, end)
    start = data.find(_PRIVATE_KEY_START)
    while start >= 0:
        if match := _PRIVATE_KEY.match(data, start):
            keys.append(match.span())
        start = data.find(_PRIVATE_KEY_START, match.end() if match else start + 1)
    return keys


def _is_real(match: re.Match[bytes]) -> bool:
    if is_crossed_out(match["key"][:40].decode()):
        return False
    return match["rest"] is None or looks_random(match["rest"].decode())
