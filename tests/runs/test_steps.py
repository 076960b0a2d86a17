from runback.runs.assemble import assemble
from runback.runs.records import Ended, Received, Sent

RUN = "a" * 18


def test_an_error_under_http_200_fails_the_run_with_the_providers_message():
    events = [
        Sent(run=RUN, step=1, at=1, api="openai", body={"messages": [1, 1]}),
        Received(run=RUN, step=1, api="openai", status=200, body=-1),
        Ended(run=RUN, at=2),
    ]
    pieces = {1: b'{"role":"user","content":"Hi"}', -1: b'{"message":"upstream down","code":502}'}

    run = assemble(RUN, events, pieces)

    assert run.failure == "provider_error"
    assert run.detail == "HTTP 200: upstream down"
