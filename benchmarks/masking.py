"""Masking, measured both ways: the code that it damages and the secrets that it misses. And its speed.

Name installed packages as arguments to measure the damage on those instead.
"""

import base64
import importlib.util
import json
import random
import string
import sys
import sysconfig
import time
import uuid
from pathlib import Path

from runback.tracer.masking.redactor import Redactor

SECRETS_PER_FORM = 500
LETTERS_AND_DIGITS = string.ascii_letters + string.digits
rng = random.Random(0)
redactor = Redactor()


def drawn(length, alphabet=LETTERS_AND_DIGITS):
    return "".join(rng.choices(alphabet, k=length))


SECRETS = {
    "alnum20": lambda: drawn(20),
    "alnum36": lambda: drawn(36),
    "alnum40": lambda: drawn(40),
    "lower32": lambda: drawn(32, string.ascii_lowercase + string.digits),
    "upper16": lambda: drawn(16, string.ascii_uppercase + "234567"),
    "hex32": lambda: rng.randbytes(16).hex(),
    "base64": lambda: base64.b64encode(rng.randbytes(32)).decode(),
    "urlsafe": lambda: drawn(43, LETTERS_AND_DIGITS + "-_"),
    "uuid": lambda: str(uuid.UUID(bytes=rng.randbytes(16), version=4)),
    "password": lambda: drawn(14, LETTERS_AND_DIGITS + "!#%*-_"),
}
# `§` is where the secret goes.
COMMON_FORMS = [
    ("My key is sk-ant-api03-§.", "urlsafe"),
    ("Incorrect API key provided: sk-proj-§", "urlsafe"),
    ("Use sk-lf-§ for tracing", "uuid"),
    ("lsv2_pt_§_0a1b2c3d4e", "hex32"),
    ("git push failed for ghp_§", "alnum36"),
    ("Access key AKIA§ is inactive", "upper16"),
    ("aws_secret_access_key = §", "alnum40"),
    ("LITELLM_MASTER_KEY=§", "urlsafe"),
    ("export AZURE_OPENAI_KEY=§", "hex32"),
    ("DB_PASSWORD=§", "password"),
    ('{"token": "§"}', "alnum40"),
    ('{"body": "{\\"access_token\\": \\"§\\"}"}', "urlsafe"),
    ('client = cohere.Client(api_key="§")', "alnum40"),
    ("database:\n  password: §\n", "password"),
    ("Cookie: theme=dark; session=§", "lower32"),
    ("curl -H 'Authorization: Bearer §' https://example.com", "urlsafe"),
    ("x-api-key: §", "uuid"),
    ("AccountName=shop;AccountKey=§;EndpointSuffix=core.windows.net", "base64"),
    ("postgres://app:§@db.example.com/orders", "alnum20"),
    ("https://example.com/v1/orders?api_key=§&page=2", "hex32"),
]
# Rarer forms, including some that have no label beside the secret.
OTHER_FORMS = [
    ('[registry]\ntoken = "§"', "alnum36"),
    ("docker run -e MISTRAL_API_KEY=§ shop", "alnum36"),
    ('$env:SEARCH_ADMIN_KEY = "§"', "alnum40"),
    ("PRIVATE-TOKEN: §", "alnum20"),
    ("Ocp-Apim-Subscription-Key: §", "hex32"),
    ("define('DB_PASSWORD', '§');", "password"),
    ("CREATE USER app WITH PASSWORD '§';", "password"),
    ("CREATE USER app IDENTIFIED BY '§';", "password"),
    ('<add key="ApiKey" value="§" />', "hex32"),
    ("grant_type=refresh_token&refresh_token=§", "urlsafe"),
    ("Settings(webhook_secret='§', debug=False)", "alnum36"),
    ("client-key-data: §", "base64"),
    ("**API key:** `§`", "alnum40"),
    ("Your temporary password is §", "password"),
    ("https://§@github.com/shop/orders.git", "alnum40"),
    ("Set-Cookie: connect.sid=§; Path=/; HttpOnly", "urlsafe"),
    ("curl -u admin:§ https://example.com", "alnum20"),
    ("mysql -u root -p§ orders", "alnum20"),
    ("user,api_key\nshop,§", "alnum40"),
    ("Try again with §, please.", "alnum40"),
]


def stored(text):
    """A tool's result, as it is after recording."""
    message = json.dumps({"role": "tool", "content": text}).encode()
    return json.loads(redactor.piece(message))["content"]


def sources(packages):
    for package in packages:
        if package == "stdlib":
            files = Path(sysconfig.get_path("stdlib")).rglob("*.py")
            yield package, [file for file in files if "site-packages" not in file.parts]
        else:
            yield package, list(Path(importlib.util.find_spec(package).origin).parent.rglob("*.py"))


def damage(packages):
    for package, files in sources(packages):
        lines = changed = 0
        for file in sorted(files):
            text = file.read_text("utf-8", "replace")
            lines += text.count("\n")
            kept = set(stored(text).split("\n"))
            for number, line in enumerate(text.split("\n"), 1):
                if line not in kept:
                    changed += 1
                    print(f"    {file.parent.name}/{file.name}:{number}: {line.strip()[:130]!r}")
        print(f"{package}: {changed} of {lines:,} lines changed")


def is_caught(form, secret):
    """No eight characters in a row may be left."""
    masked = stored(form.replace("§", secret))
    return not any(secret[start : start + 8] in masked for start in range(len(secret) - 7))


def catches(title, forms):
    shares = []
    for form, kind in forms:
        caught = [is_caught(form, SECRETS[kind]()) for _ in range(SECRETS_PER_FORM)]
        shares.append(caught.count(True) / SECRETS_PER_FORM)
        print(f"    {shares[-1]:6.1%} {kind:9} {form!r}")
    print(f"{len(forms)} {title}: {sum(shares) / len(shares):.1%} of secrets caught")


def seconds(text):
    message = json.dumps({"role": "tool", "content": text}).encode()
    timings = []
    for _ in range(3):
        start = time.process_time()
        redactor.piece(message)
        timings.append(time.process_time() - start)
    return min(timings)


def speed():
    def filled(unit):
        return unit * (5_000_000 // len(unit))

    plain = filled("Order A-1204 left the depot in Utrecht on Monday, and is expected in three days.\n")
    baseline = seconds(plain)
    print(f"a 5 MB result with no hint: {baseline * 1000:.0f} ms of CPU time")
    texts = {
        "`sort_key:` and `bearer` once": plain + "sort_key: name, the bearer of it",
        "one secret": plain + f"DB_PASSWORD={drawn(20)}",
        "code that names a key every 1,000 bytes": filled(plain[:970] + " Shop(api_key=settings.s3_key)"),
        "nothing but labels, on one line": filled("password="),
    }
    for name, text in texts.items():
        print(f"    with {name}: {seconds(text) / baseline:.1f} times that")


if __name__ == "__main__":
    if sys.argv[1:]:
        damage(sys.argv[1:])
    else:
        damage(["stdlib", "anthropic", "openai", "cohere"])
        catches("common forms", COMMON_FORMS)
        catches("other forms", OTHER_FORMS)
        speed()
