import pytest

_TOTALS = """SELECT sum(steps)::INT model_calls, sum(tool_calls)::INT tool_calls,
             sum(input_tokens)::BIGINT input_tokens, sum(output_tokens)::BIGINT output_tokens FROM runs"""


@pytest.fixture
def stored_totals(store):
    return lambda: store.sql(_TOTALS)[0]
