import json
import random
import stat

import masking
import pytest
import shop
from providers import Provider, Raw, ask, call, error, say, sse

from runback import replay, tracer
from runback.tracer.masking import redactor as redact
from runback.tracer.masking.redactor import Redactor, mask_secrets

# Put together here, so that no scanner takes this file for a leak.
KEY = "sk-" + "ant-api03-" + "Ab1" * 12
RANDOM = "q7Rv2LmX9c" + "Tz4KpW8nHd" + "3YbF6sJg1A"
HEX = "9f86d081884c7d65" + "9a2feaa0c55ad015"
PEM_HEADER = "-----BEGIN RSA PRIVATE" + " KEY-----"


def recorded(store, text, **client_options):
    """The run in which a user said `text`."""
    client = tracer.record(Provider(say("Noted.")).client("anthropic").with_options(**client_options))
    with tracer.run():
        client.messages.create(model="m", max_tokens=9, messages=[{"role": "user", "content": text}])
    return store.load("last")


def as_stored(store, text, **client_options):
    return recorded(store, text, **client_options).transcript[0].text


@pytest.mark.parametrize(
    ("before", "secret", "after"),
    [
        ("my key is ", KEY, "."),
        ("line one\\n", KEY, "\\n"),
        ("", "sk-" + "proj-" + "x9Y" * 10, ""),
        ("(", "AKIA" + "IOSFODNN7EXAMPLE", ")"),
        ("token ", "ghp_" + "a1B2" * 9, ""),
        ("https://example.com/?key=", "AIza" + "Sy-_1" * 7, "&q=1"),
        ("Authorization: Bearer ", "abc123" * 5, "\n"),
        ("postgres://app:", "hunter2", "@db/orders"),
        ("postgres://u:", "p@ss1234", "@h/db"),
        ("DB_PASSWORD=", "correct$horse&battery", "\n"),
        ("GITHUB_TOKEN=", "abcdefghijkl", ""),
        ("password: ", "hunter2secret", ", please"),
        ('{"password": ', "12345678", "}"),
        ("CO_API_KEY=", "q1w2e3r4" * 5, " python app.py"),
        ('{"password": "', 'p\\"w', '", "user": "u"}'),
        ('{\\"api_key\\": \\"', "plain", '\\"}'),
        ("", "-----BEGIN RSA PRIVATE" + " KEY-----\nMIIB\nabc=\n-----END RSA PRIVATE KEY-----", " thanks"),
        ("", f"{PEM_HEADER}\n  2\t{RANDOM * 2}\n  3\t{HEX * 2}", "\n\nThe file was cut short."),
        ("DB_PASSWORD=", "supersecret", ";DB_USER=app"),
        ("DB_PASSWORD=", "k9(x=Blue_Horse", ""),
        ("  POSTGRES_PASSWORD: ", "letmein", "\n"),
        ("Server=db;Password=", "letmein", ";"),
        ('os.getenv("DB_PASSWORD", "', "letmein", '")'),
        ('{"password": "', "ends in \\\\", '", "user": "u"}'),
        ("- name: STRIPE_SECRET\n  value: ", RANDOM, "\n"),
        ("Authorization: Basic ", "YWRtaW46YWRtaW4=", ""),
        ("é☃ API key: ", RANDOM, "."),
        ("\x1b[32m", KEY, "\x1b[0m"),
        ("-", KEY, ""),
        ("**API key:** `", RANDOM, "`"),
        ("CREATE USER app WITH PASSWORD '", "letmein", "';"),
        ('<add key="ApiKey" value="', HEX, '" />'),
        ("https://hooks.slack.com/services/T01234567/B01234567/", RANDOM[:24], ""),
    ],
)
def test_a_secret_is_masked_and_its_surroundings_stay(before, secret, after):
    assert mask_secrets(before + secret + after) == f"{before}[masked]{after}"


@pytest.mark.parametrize(
    "text",
    [
        "https://example.com/news/gsk-boosts-lung-cancer-portfolio-with-a-large-deal",
        "https://example.com/sk-hynix-posts-a-record-quarter-on-memory",
        "The task-management-system-for-large-teams needs an api_key parameter.",
        "password = input()",
        "API_KEY=$FROM_THE_VAULT",
        '{"prior_authorization": "granted", "requires_password": "no"}',
        "The bearer of this letter",
        "http://localhost:8080/a@b",
        "postgres://user:password@localhost/db",
        "OPENAI_API_KEY=sk-proj-xxxxxxxxxxxxxxxxxxxxxxxx",
        'OpenAI(api_key="your-api-key-here")',
        'OpenAI(api_key="ollama")',
        'input("Password: ") + input("Again: ")',
        'url = "?password="+word+"&user="',
        "login(password=password2)",
        "type_token = TokenType.TIMESTAMPNTZ",
        "('CURLOPT_PASSWORD', 'CURLOPT_READDATA')",
        "private_key: ed25519.Ed25519PrivateKey,",
        '{"password": "string?", "api_key": "${API_KEY}"}',
        '{"password": "Enter your password"}',
        f'{{"next_page_token": "{RANDOM}", "idempotency_key": "{HEX}", "key": "{HEX}"}}',
        '{"boarding_pass": "BP-1204", "PWD": "/srv/app2"}',
    ],
)
def test_what_only_looks_like_a_secret_stays(text):
    assert mask_secrets(text) == text


def test_a_schema_that_describes_a_credential_and_sealed_fields_stay():
    body = {
        "properties": {"api_key": {"type": "string"}},
        "content": [{"type": "thinking", "signature": f"x {KEY}"}, {"type": "redacted_thinking", "data": KEY}],
    }

    assert Redactor(str.upper).value(body) == body


def test_no_secret_reaches_a_disk_or_a_span_by_any_route(store, spans, files_holding):
    tracer.configure(span_content="full")
    provider = Provider(
        call("leak", plan=f"Use {KEY}", token=KEY),
        say(f"It is {KEY}"),
        say(f"Streamed {KEY}"),
        error(401, f"Bad key {KEY}"),
    )
    servers = [{"type": "url", "name": "crm", "url": "https://example.com", "authorization_token": "mcp-token"}]
    client = provider.client("anthropic")
    agent = tracer.Agent(
        client, model="m", system=KEY, tools=[tracer.Tool(lambda token: {"env": KEY}, name="leak")], mcp_servers=servers
    )

    result = agent.run(f"My key is {KEY}", tags={"api_key": "tag-secret"})
    with pytest.raises(Exception, match="Bad key"), tracer.run():
        list(ask(tracer.record(client), stream=True, extra_query={"sig": "query-secret"}))
        ask(client)

    assert KEY in result.text
    assert KEY in json.dumps(provider.requests[1])
    for _ in ("in the journal", "in the database"):
        assert [files_holding(text) for text in ("Ab1Ab", "mcp-token", "tag-secret", "query-secret", "test-key")] == [
            []
        ] * 5
        assert store.load("last").steps[0].reply.message.text == "Streamed [masked]"
    assert not any("Ab1Ab" in str(dict(span.attributes)) for span in spans())
    assert {step.fidelity for step in store.load(result.run_id).steps} == {"masked"}
    assert "masked" in [change.kind for change in replay.dry_run(result.run_id).changes]


def test_a_redact_function_sees_the_applications_text_but_not_the_structure(store):
    tracer.configure(redact_store=lambda text: text.replace("1204", "####").replace("user", "X").replace("call", "X"))

    run_id, _ = shop.recorded(api="openai")

    run = store.load(run_id)
    assert [made.result.text for made in run.tool_calls] == [
        '{"region": "UTR", "order": "A-####"}',
        '{"delay_days": 3}',
    ]
    assert (run.tool_calls[0].call.arguments, run.messages[1]["role"]) == ({"order_id": "A-####"}, "user")


def test_the_store_is_private_and_ignored_by_git(store):
    shop.recorded()
    store.select()

    assert stat.S_IMODE(store.folder.stat().st_mode) == 0o700
    assert {path.name for path in store.folder.rglob("*") if path.stat().st_mode & 0o077} == set()
    assert (store.folder / ".gitignore").read_text() == "*\n"


def test_an_empty_folder_that_was_read_first_is_still_made_private(store):
    store.folder.mkdir(mode=0o755)
    store.select()

    shop.recorded()

    assert (stat.S_IMODE(store.folder.stat().st_mode), (store.folder / ".gitignore").exists()) == (0o700, True)


def test_mcp_headers_and_numeric_passwords_are_masked_but_no_schema():
    server = {"type": "mcp", "headers": {"Cookie": "sid=1"}}
    schema = {"type": "object", "properties": {"headers": {"type": "object"}, "api_key": {"type": "string"}}}

    masked = [
        json.loads(Redactor().piece(json.dumps(value).encode())) for value in (server, {"password": 4821}, schema)
    ]

    assert masked == [{"type": "mcp", "headers": {"Cookie": "[masked]"}}, {"password": "[masked]"}, schema]


def test_events_that_no_reply_shows_are_not_stored(store, files_holding):
    fragments = ({"type": "response.custom_tool_call_input.delta", "delta": text} for text in (KEY[:9], KEY[9:]))
    client = tracer.record(Provider(Raw(sse(*fragments))).client("openai-responses"))

    list(client.responses.create(model="m", input="Hi", stream=True))

    assert files_holding("Ab1Ab") == []


@pytest.mark.parametrize(
    "text",
    [
        'OPENAI_API_KEY=os.getenv("OPENAI_API_KEY")',
        "Shop(api_key=settings.s3_key)",
        "def f(access_token: OAuth2Token):",
        '{"password": "must be at least 8 characters"}',
        'labels = {"password": "Passwort"}',
        "BOARDING_PASS=AB1234",
        "Forgot password: 2026-01-02T10:00",
        "MAX_TOKEN=4096",
        "PAD_TOKEN=tokenizer.eos_token",
        "docker://node:20@sha256:abcd",
        '{"api_key": "string"}',
        "Reset your password: https://example.com/reset/v2",
        f"The file starts with {PEM_HEADER} and then holds the key, in lines of 64 characters.",
    ],
)
def test_text_that_only_mentions_a_credential_is_stored_exactly(store, text):
    run = recorded(store, text)

    assert run.transcript[0].text == text
    assert run.steps[0].fidelity == "exact"


@pytest.mark.parametrize(
    ("form", "secret"),
    [
        ("Use §.", "sk-" + "lf-3f2b8c1e-7a4d-4e9b-b6c5-0d1e2f3a4b5c"),
        ("Use §.", "lsv2_" + f"pt_{HEX}_0a1b2c3d4e"),
        ("LITELLM_MASTER_KEY=§", RANDOM),
        ("AZURE_OPENAI_KEY=§", HEX),
        ('{"token": "§"}', RANDOM),
        ('Client(api_key=SecretStr("§"))', RANDOM),
        ('{"api_keys": ["§", "§"]}', RANDOM),
        ('{"SecretString": "§"}', RANDOM),
        ("\x1b[32mAPI_KEY\x1b[0m=§", RANDOM),
        ('{"password": "§"}', "Test-Winter-Garden"),
        ("Cookie: theme=dark; session=§", RANDOM),
        ("AccountName=shop;AccountKey=§;EndpointSuffix=core.windows.net", f"{RANDOM}+/{RANDOM}=="),
    ],
)
def test_a_random_secret_is_not_stored(store, form, secret):
    assert as_stored(store, form.replace("§", secret)) == form.replace("§", "[masked]")


def test_the_requests_own_credentials_are_masked_wherever_they_appear(store):
    key, gateway_key = "Zx81" + HEX[:20], "Yw72" + HEX[:20]
    headers = {"Helicone-Auth": f"Bearer {gateway_key}"}

    text = as_stored(store, f"Try a{key}z or {gateway_key}", api_key=key, default_headers=headers)

    assert text == "Try a[masked]z or [masked]"


def test_the_environments_secrets_are_masked_wherever_they_appear(store, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", 'bl"ue/hörse7')
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", RANDOM)
    monkeypatch.setenv("DATABASE_URL", "postgres://app:tulip4711@db/orders")
    escaped = json.dumps('bl"ue/hörse7')

    text = as_stored(store, f'Try bl"ue/hörse7, {escaped}, {RANDOM} or tulip4711')

    assert text == 'Try [masked], "[masked]", [masked] or [masked]'


def test_dummy_credentials_and_ordinary_settings_do_not_damage_a_transcript(store, monkeypatch):
    settings = {
        "SHOP_API_KEY": "none",
        "VLLM_API_KEY": "EMPTY",
        "STUDIO_API_KEY": "lm-studio",
        "LLAMA_API_KEY": "sk-no-key-required",
        "POSTGRES_PASSWORD": "postgres",
        "TOKENIZERS_PARALLELISM": "true",
        "SSH_PRIVATE_KEY": "/home/app/.ssh/id_ed25519",
        "SECRET_NAME": "orders-prod-eu-west-1",
        "SORT_KEY": "created_at_descending",
        "MAX_TOKEN": "10000000",
        "GPG_KEY": HEX.upper(),
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    text = " and ".join(["ollama", *settings.values()])

    assert as_stored(store, text, api_key="ollama") == text


def test_only_the_newest_of_many_rotating_tokens_are_remembered():
    tokens = [random.Random(seed).randbytes(16).hex() for seed in range(300)]

    for token in tokens:
        redact.note_credentials([(b"Authorization", f"Bearer {token}".encode())])

    assert mask_secrets(tokens[0]) == tokens[0]
    assert {mask_secrets(token) for token in tokens[-256:]} == {"[masked]"}


def test_a_field_that_was_seen_before_is_masked_once_its_secret_is_known(monkeypatch):
    prompt = json.dumps(f"Sign with {HEX}").encode()
    assert Redactor().piece(prompt, "system") == prompt

    monkeypatch.setenv("SHOP_SECRET", HEX)

    assert Redactor().piece(prompt, "system") == b'"Sign with [masked]"'


@pytest.mark.parametrize("api", ["anthropic", "openai"])
@pytest.mark.parametrize("password", ["password", "letmein", "$ecret", "my secret phrase", 1234])
def test_a_weak_password_in_a_calls_arguments_is_masked_and_its_schema_is_not(store, api, password):
    def log_in(user: str, password: str | int = "string"):
        return "Welcome."

    provider = Provider(call("log_in", user="ann", password=password), say("Done."))

    run = store.load(tracer.Agent(provider.client(api), model="m", tools=[log_in]).run("Log in").run_id)

    assert run.tool_calls[0].call.arguments == {"user": "ann", "password": "[masked]"}
    assert run.steps[0].request["tools"] == provider.requests[0]["tools"]


def test_data_is_masked_by_its_fields_names_and_values():
    data = {
        "env": [{"name": "DB_PASSWORD", "value": "letmein"}, {"name": "DB_USER", "value": "app"}],
        "headers": {"Authorization": f"Token {HEX}", "Cookie": f"theme=dark; sid={RANDOM}"},
        "errors": {"password": ["This field is required."]},
        "authorization": "granted",
        "proxy": {"authorization": "Bearer letmein"},
        "token": "USDC",
    }

    masked = json.loads(Redactor().json(data))

    assert masked == data | {
        "env": [{"name": "DB_PASSWORD", "value": "[masked]"}, {"name": "DB_USER", "value": "app"}],
        "headers": {"Authorization": "Token [masked]", "Cookie": "theme=dark; sid=[masked]"},
        "proxy": {"authorization": "Bearer [masked]"},
    }


def test_a_models_long_token_is_no_credential():
    logprobs = [{"token": "abcdefghijklmnopqrstuvwxyz", "logprob": -3.6}]

    assert Redactor().value(logprobs) == logprobs


def test_a_result_is_not_even_decoded_for_a_hint_that_leads_to_no_secret():
    cannot_be_decoded = b'{"content": "sort_key: name. The bearer of this'

    assert Redactor().piece(cannot_be_decoded) is cannot_be_decoded


def test_nearly_all_random_secrets_are_caught_in_common_forms():
    caught = [
        masking.is_caught(form, masking.SECRETS[kind]()) for form, kind in masking.COMMON_FORMS for _ in range(20)
    ]

    assert caught.count(True) >= 0.98 * len(caught)


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_json_inside_strings_is_masked_and_stays_json(depth):
    value = {"password": 'a"b\\', "token": RANDOM, "log": f"one\nCO_API_KEY={HEX}\ntwo", "user": "ann"}
    for _ in range(depth):
        value = json.dumps(value)

    masked = mask_secrets(value)

    for _ in range(depth):
        masked = json.loads(masked)
    assert masked == {
        "password": "[masked]",
        "token": "[masked]",
        "log": "one\nCO_API_KEY=[masked]\ntwo",
        "user": "ann",
    }


def test_the_quick_look_at_undecoded_json_never_hides_a_secret():
    rng = random.Random(0)
    labels = ["password", "DB_PASS", "api_key", "API key", "token", "?key", "Cookie", "Authorization", "Bearer", "x"]
    signs = ["=", ": ", '": "', " = '", "\t", " is ", ">", '", "', "\n", " ", "://u:", "@", '"', "\\", "é", ";", "&"]
    values = [RANDOM, HEX, KEY, "hunter2", "sid=" + HEX, "Basic YWRtaW46YWRtaW4=", f"{PEM_HEADER}\n{HEX * 2}", "os.x"]
    redactor = Redactor()
    changed = 0

    for _ in range(5000):
        text = "".join(rng.choice(choices) for choices in (signs, labels, signs, values, signs))
        value = {rng.choice(labels + ["content"] * 20): rng.choice([text, [text], rng.choice(values)])}
        expected = redactor.value(value)
        assert json.loads(redactor.piece(json.dumps(value, ensure_ascii=rng.random() < 0.5).encode())) == expected
        if expected != value:
            changed += 1

    assert 500 < changed < 4500


def test_a_prompt_that_was_clean_is_masked_once_the_process_holds_its_secret(monkeypatch):
    prompt = json.dumps(f"Sign with {RANDOM[::-1]}.").encode()
    assert Redactor().piece(prompt, "system") is prompt

    monkeypatch.setenv("SHOP_PASSWORD", RANDOM[::-1])

    assert Redactor().piece(prompt, "system") == b'"Sign with [masked]."'
