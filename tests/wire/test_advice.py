import pytest

from runback.wire.advice import removal_hint
from runback.wire.dialects import DIALECTS

REQUEST = {
    "model": "m",
    "messages": [],
    "max_tokens": 9000,
    "temperature": 0,
    "top_p": 1,
    "user": "u1",
    "store": False,
    "thinking": {"type": "enabled", "budget_tokens": 2000},
    "output_config": {"effort": "xhigh"},
}


@pytest.mark.parametrize(
    ("message", "flag"),
    [
        ("temperature: Extra inputs are not permitted", "--set temperature=null"),
        ("`top_p` and `temperature` cannot both be given", "--set top_p=null"),
        ("This model does not support effort level 'xhigh'.", "--set output_config.effort=null"),
        ("thinking.budget_tokens: must be at least 4096", "--set thinking.budget_tokens=null"),
        ('"thinking.type.enabled" is not supported for this model', "--set thinking=null"),
        ('Unknown name "store": Cannot find field.', "--set store=null"),
        ("max_tokens: 9000 > 8192", "--set max_tokens=VALUE"),
    ],
)
def test_a_refusal_that_names_a_field_gets_the_flag_that_changes_it(message, flag):
    assert removal_hint(DIALECTS["anthropic"], message, REQUEST).endswith(flag)


@pytest.mark.parametrize(
    "message",
    [
        "The first message must come from the user",
        "messages.1.content.0: Invalid `signature` in `thinking` block",
        "The model `m` does not exist",
        "Unsupported parameter: 'seed'",
    ],
)
def test_no_flag_is_offered_where_removing_a_field_would_not_help(message):
    assert removal_hint(DIALECTS["anthropic"], message, REQUEST) is None
