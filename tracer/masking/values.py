"""Judges a value by itself: is it random, a stand-in for a secret, or a piece of code?"""

import re

Span = tuple[int, int]

_PARTS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_PRONOUNCEABLE = re.compile(r"(?=.*[aeiouy])(?!.*[^aeiouy]{5})[a-z]{3,18}")
_DIGITS_AMONG_LETTERS = re.compile(r"[A-Za-z][0-9]+(?=[A-Za-z])")
_JUDGED_LENGTH = 128

# What stands in a credential's place in a schema, a form or a status report.
_NO_VALUE = frozenset(
    """string str text bytes int integer number bool boolean object any varchar secretstr yes no true false none null
    nil undefined required optional pending approved denied granted enabled disabled unset missing invalid expired
    redacted masked filtered empty""".split()
)
_CREDENTIAL_WORDS = frozenset(
    """key apikey token secret password passwd passphrase pass pwd credential credentials
    passwort kennwort wachtwoord senha""".split()
)
_EXAMPLE_WORDS = frozenset(
    "your example placeholder dummy fake changeme replace insert here todo unused needed not required test incorrect".split()
)
_REFERENCE = re.compile(
    r"""\$(?:[A-Z_]+\d?|\d|\w*(?:pass|pw|key|token)[a-z_]*)$ | \$\(  # a shell's variable or command
      | \$\{ | .*\{[\w .:|!'"()\[\]-]*\}(?![A-Za-z0-9])             # a template
      | (?:%(?:\(\w+\))?[sr]\W?)+$ | %\w+%$                         # a format string
      | <.*>$ | \[.*\]$ | .*(?:\.\.\.|…|\*\*\*) | [\W_]*$           # a blank, or a value already hidden
      | [a-z][a-z0-9+]*:// | (?:env|os\.environ|arn|vault)[:/]      # where the secret is kept
      | (?:~|\.\.?)?/[a-z_.][a-z0-9_.-]*/ | [A-Z]:\\""",
    re.VERBOSE,
)
_CROSSED_OUT = re.compile(r"x{6}|X{6}|^[xX]+$|your[_-]|YOUR[_-]")
_COMPLAINT = re.compile(
    r"(?:must|should|cannot|can't|does not|is (?:too|not|required|invalid)|too (?:short|long|weak))(?: |$)"
)
_CONSTANT = re.compile(r"[A-Z][A-Z0-9]*(?:_[A-Z]+)+")
_ENDS_AS_A_LABEL = re.compile(r"(?i:[_. -](?:password|passwd|key|token|secret))$|Password$|Key$|Token$|Secret$")
_CODE = re.compile(
    r"""[*&!@:]?[A-Za-z_$][\w$]*(?:(?:\??\.|->)[A-Za-z_$][\w$]*)+[.!]?  # settings.s3_key
      | [a-z0-9]*(?:_+[a-z][a-z0-9]*)+ | [A-Z0-9]*(?:_+[A-Z][A-Z0-9]*)+   # s3_key, S3_KEY
      | [A-Za-z][A-Za-z0-9]*[A-Z][a-z]{2,}                                # OAuth2Token""",
    re.VERBOSE,
)


def words_of(name: str) -> list[str]:
    return [part.lower() for part in _PARTS.findall(name[:_JUDGED_LENGTH])]


def looks_random(value: str) -> bool:
    """Whether a machine seems to have drawn this, as opposed to a person who put words together."""
    value = value[:_JUDGED_LENGTH]
    if len(_DIGITS_AMONG_LETTERS.findall(value)) >= 3:
        return True
    parts = words_of(value)
    if len(parts) >= 8 and len(value) < 2.6 * len(parts):  # the case changes every other letter or so
        return True
    in_words = sum(len(part) for part in parts if _PRONOUNCEABLE.fullmatch(part))
    return 2 * in_words < sum(len(part) for part in parts)


def has_digit(value: str) -> bool:
    return any(character.isdigit() for character in value)


def is_crossed_out(value: str) -> bool:
    return _CROSSED_OUT.search(value) is not None


def is_blank(value: str) -> bool:
    """Whether this cannot be the secret itself, because it describes one, refers to one or leaves room for one."""
    value = value[:_JUDGED_LENGTH]
    is_type = _NO_VALUE.issuperset(re.split(r" ?\| ?", value.lower().removesuffix("?")))  # `string?`, `str | None`
    if is_type or _REFERENCE.match(value) or is_crossed_out(value):
        return True
    if _COMPLAINT.match(value):
        return True
    is_sentence = " " in value and value[0].isupper()
    if is_sentence and value.endswith((".", ":", "?")):
        return True
    if is_sentence or _CONSTANT.fullmatch(value):
        return names_a_credential(value)
    return False


def names_a_credential(value: str) -> bool:
    return not _CREDENTIAL_WORDS.isdisjoint(words_of(value))


def is_example(value: str) -> bool:
    """Whether this is what documentation and tests write for a secret, such as `my-api-key` or `changeme`."""
    if is_blank(value) or (value.isalpha() and len(set(value)) == 1):
        return True
    words = words_of(value)
    if not has_digit(value) and not _EXAMPLE_WORDS.isdisjoint(words):
        # `test-password` is an example, and `Test-Winter-Garden` is someone's choice.
        own_words = [word for word in words if word not in _EXAMPLE_WORDS]
        if len(own_words) < 2 or names_a_credential(value):
            return len(value) < 20 or not looks_random(value)
    # `password2` names a form's second field, but `password123` is someone's password.
    name = value.rstrip("12")
    is_name = re.fullmatch(r"[A-Za-z_. -]+", name) is not None
    if not is_name or (len(value) >= 20 and looks_random(value)):
        return False
    # `supersecret` and `my-secret-phrase` are weak, but someone chose them.
    return name.lower() in _CREDENTIAL_WORDS or _ENDS_AS_A_LABEL.search(name) is not None


def is_code(value: str) -> bool:
    """Whether an unquoted value reads as a variable, an attribute or a type."""
    if len(value) > _JUDGED_LENGTH or not _CODE.fullmatch(value):
        return False
    if re.fullmatch(r"[A-Za-z]+\.[A-Z_]+", value):  # a member of an enumeration
        return True
    longest = max(len(name) for name in re.split(r"[._]", value))
    return longest < 12 or _ENDS_AS_A_LABEL.search(value) is not None or not looks_random(value)
