"""Each model call counts once, in the run of its own agent."""

import itertools
import random

import pytest
from spanning import agent, answering, calling, chat, export, span, text, tool

from runback.runs.assemble import from_records
from runback.store.importers.drafts import Supplied
from runback.store.importers.traces import read_trace
from runback.store.importers.traces.otlp import read_export
from runback.tracer.masking.redactor import Redactor

ASKED = [text("user", "Where is it?")]
SAID = text("assistant", "Here.")


def runs_of(spans):
    drafts = read_trace(list(read_export(export(*spans))), Supplied(Redactor()))
    return [from_records(draft.records) for draft in drafts]


def tokens_of(run):
    return [(step.usage.input, step.usage.output) for step in run.steps]


class Program:
    """A random tree of agents, traced by up to three instrumentations, and what its runs should then hold."""

    def __init__(self, seed):
        self.chance, self.numbers, self.spans, self.expected = random.Random(seed), itertools.count(1), [], {}
        self.has_content = self.chance.random() < 0.7
        self.agent(None, 0, None, None, depth=0)
        self.chance.shuffle(self.spans)

    def agent(self, parent, start, parent_name, started_by, depth):
        number, now, history, steps = next(self.numbers), start + 1, [], []
        name = f"agent {number}"
        history.append(text("user", f"A task for {name}"))
        turns = self.chance.randint(1, 3)
        for turn in range(1, turns + 1):
            ids = [f"call-{next(self.numbers)}" for _ in range(self.chance.randint(1, 2) if turn < turns else 0)]
            parts = [calling(call_id, "ask")["parts"][0] for call_id in ids]
            reply = {"role": "assistant", "parts": parts} if ids else SAID
            tokens, attempts = (100 + next(self.numbers), next(self.numbers)), self.chance.choice([1, 1, 2, 3])
            outer, now = self.model_call(number, now, history, reply, tokens, attempts)
            steps.append((tokens, attempts, ids))
            history = [*history, reply, *(answering(call_id, "Done.") for call_id in ids)]
            under = outer if self.chance.random() < 0.3 else number  # as in Google ADK 1
            ends = [  # they run in parallel
                self.tool(under, now + position, call_id, name, f"call {turn}.{position} (ask)", depth)
                for position, call_id in enumerate(ids, 1)
            ]
            now = max(ends, default=now) + 1
        self.spans.append(span(number, start, now, agent(name) | {"gen_ai.usage.input_tokens": 9}, parent=parent))
        self.expected[name] = parent_name, started_by, steps
        return now

    def tool(self, parent, start, call_id, agent_name, place, depth):
        number, end = next(self.numbers), start + 1
        if depth < 2 and self.chance.random() < 0.5:
            end = self.agent(number, start, agent_name, place, depth + 1) + 1
        self.spans.append(span(number, start, end, tool("ask", call_id), parent=parent))
        return end

    def model_call(self, parent, start, history, reply, tokens, attempts):
        chance, reply_id = self.chance, f"reply-{next(self.numbers)}"
        sent, reply = (history, reply) if self.has_content else (None, None)
        wrappers = chance.randint(0, 2)
        end = start + 2 * wrappers + 3 * attempts
        agent_number = outer = parent
        for layer in range(wrappers):
            said = chat(sent, reply, chance.choice([tokens, (None, None)]), chance.choice([reply_id, None]))
            number = next(self.numbers)
            self.spans.append(span(number, start + layer, end - layer, said, parent=parent, scope=f"layer {layer}"))
            outer = outer if layer else number
            if chance.random() < 0.6:  # or else it was never made current, and the next layer stands beside it
                parent = number
            if chance.random() < 0.5:  # such as an HTTP client's
                self.spans.append(span(between := next(self.numbers), start + layer, end - layer, parent=parent))
                parent = between
        for attempt in range(attempts):
            at, failed = start + wrappers + 3 * attempt, attempt < attempts - 1
            said = chat(sent) if failed else chat(sent, reply, tokens, chance.choice([reply_id, None]))
            error = "overloaded" if failed else None
            self.spans.append(span(next(self.numbers), at, at + 2, said, parent=parent, scope="sdk", error=error))
        return outer if wrappers else agent_number, end


def found_in(runs):
    names = {run.run_id: run.name for run in runs}
    return {
        run.name: (
            names.get(run.parent_id),
            run.tags.get("started_by"),
            [
                ((step.usage.input, step.usage.output), len(step.attempts), [made.call.id for made in step.calls])
                for step in run.steps
            ],
        )
        for run in runs
    }


def test_generated_nestings_give_each_agent_its_own_calls_once():
    for seed in range(150):
        program = Program(seed)

        runs = runs_of(program.spans)

        assert found_in(runs) == program.expected, seed
        assert runs[0].parent_id is None
        assert all(len(run.branch()) == len(run.steps) for run in runs), seed


@pytest.mark.parametrize("seed", [5, 11])
def test_generated_nestings_come_out_the_same_when_their_spans_arrive_piecemeal(seed, web, store):
    program = Program(seed)
    assert len(program.expected) > 1

    for start in range(4):
        web().post("/v1/traces", json=export(*program.spans[start::4]))
        store.database.fold()

    assert found_in(list(store.load_all())) == program.expected


def test_a_sub_agents_call_under_its_parents_model_span_is_its_own(bring):
    runs = bring(
        export(
            span(1, 0, 20, agent("lead")),
            span(2, 1, 10, chat(tokens=(100, 10), reply_id="same"), parent=1),
            span(3, 3, 9, tool("book", "c1", {"day": 2}), parent=2),
            span(4, 4, 8, chat(tokens=(5000, 10), reply_id="same"), parent=3, scope="sdk"),
            span(5, 11, 19, chat(tokens=(200, 10)), parent=1),
        )
    )

    assert tokens_of(runs["lead"]) == [(100, 10), (200, 10)]
    assert tokens_of(runs["book"]) == [(5000, 10)]
    assert [str(made.call) for made in runs["lead"].tool_calls] == ["book(day=2)"]


def test_an_agent_that_takes_over_under_a_model_span_stays_in_the_run():
    [run] = runs_of(
        [
            span(1, 0, 10, chat(tokens=(100, 10))),
            span(2, 3, 9, agent("billing"), parent=1),
            span(3, 4, 8, chat(tokens=(200, 10)), parent=2),
        ]
    )

    assert tokens_of(run) == [(100, 10), (200, 10)]


@pytest.mark.parametrize("is_linked", [True, False])
def test_a_wrapper_that_sums_several_calls_is_no_call(is_linked):
    parent = 1 if is_linked else None
    [run] = runs_of(
        [
            span(1, 0, 10, chat(tokens=(300, 30)), scope="framework"),
            span(2, 1, 4, chat(tokens=(100, 10)), parent=parent),
            span(3, 5, 9, chat(tokens=(200, 20)), parent=parent),
        ]
    )

    assert tokens_of(run) == [(100, 10), (200, 20)]


def test_tokens_that_only_a_wrapper_states_are_kept():
    inner = [span(2, 1, 4, chat(), parent=1), span(3, 5, 9, chat(), parent=1)]

    [run] = runs_of([span(1, 0, 10, chat(tokens=(300, 30))), *inner])

    assert tokens_of(run) == [(None, None), (300, 30)]


@pytest.mark.parametrize(
    ("outer", "inner", "scope"),
    [
        (chat(tokens=(9, 9), reply_id="fixed"), chat(tokens=(9, 9), reply_id="fixed"), "app"),
        (chat(tokens=(9, 9)), chat(tokens=(9, 5)), "sdk"),
        (chat(reply_id="a"), chat(reply_id="b"), "sdk"),
        (chat(), chat(model="claude-sonnet-4-6"), "sdk"),
    ],
)
def test_calls_that_only_run_at_the_same_time_stay_apart(outer, inner, scope):
    [run] = runs_of([span(1, 0, 20), span(2, 1, 10, outer, parent=1), span(3, 2, 9, inner, parent=1, scope=scope)])

    assert len(run.steps) == 2


def test_parallel_calls_that_two_instrumentations_trace_pair_up():
    questions = {5: "Short?", 30: "Long?", 15: "Middling?"}
    spans = [span(1, 0, 40)]
    for end, question in questions.items():
        spans.append(span(100 + end, 1, end + 1, chat([text("user", question)], SAID), parent=1, scope="framework"))
        spans.append(span(200 + end, 2, end, chat(tokens=(end, 1)), parent=1, scope="sdk"))

    [run] = runs_of(spans)

    assert {step.usage.input: step.request["messages"][0]["content"] for step in run.steps} == questions


def test_a_call_that_is_made_while_a_stream_is_open_is_its_own():
    stream = span(1, 0, 10, chat(tokens=(100, 50), reply_id="a"))

    [run] = runs_of([stream, span(2, 3, 6, chat(tokens=(20, 5), reply_id="b"), parent=1)])

    assert tokens_of(run) == [(100, 50), (20, 5)]


def test_a_wrapper_that_fails_after_the_reply_loses_no_tokens():
    inner = span(2, 1, 5, chat(ASKED, SAID, (100, 10)), parent=1)

    [run] = runs_of([span(1, 0, 10, chat(ASKED), error="not valid JSON"), inner])

    assert tokens_of(run) == [(100, 10)]


def test_a_retry_finds_its_step_among_parallel_calls():
    other = [text("user", "And this?")]
    [run] = runs_of(
        [
            span(1, 0, 2, chat(ASKED) | {"http.response.status_code": 429}, error="slow down"),
            span(2, 1, 9, chat(other, SAID, (7, 1))),
            span(3, 4, 8, chat(ASKED, SAID, (5, 1))),
        ]
    )

    assert [[attempt.status for attempt in step.attempts] for step in run.steps] == [[429, 200], [200]]


def test_parent_ids_that_loop_or_go_very_deep_lose_no_call():
    loop = [span(1, 0, 1, chat(tokens=(1, 1)), parent=2), span(2, 0, 1, parent=1)]
    deep = [span(n, 5, 9, chat(tokens=(2, 2)) if n in (10, 3000) else {}, parent=n - 1) for n in range(10, 3001)]

    [run] = runs_of(loop + deep)

    assert tokens_of(run) == [(1, 1), (2, 2)]


def test_a_tool_that_two_instrumentations_trace_is_one_call():
    [run] = runs_of(
        [
            span(1, 0, 20),
            span(2, 1, 3, chat(tokens=(1, 1)), parent=1),
            span(3, 4, 9, tool("look", "c1"), parent=1),
            span(4, 5, 8, tool("look"), parent=1, scope="other"),
            span(5, 5, 8, tool("look", "c1"), parent=3),
            span(6, 10, 11, tool("look", "c2"), parent=1, error="timed out"),
            span(7, 12, 13, tool("(merged tools)", "event"), parent=1),
        ]
    )

    assert [(made.call.id, made.is_error) for made in run.tool_calls] == [("c1", None), ("c2", True)]


def test_a_run_that_runbacks_own_span_names_takes_the_place_of_the_sdks(web, store):
    own = chat(tokens=(9, 9), reply_id="r") | {"runback.run_id": "a" * 18, "runback.step": 1}

    for arriving in (span(2, 1, 4, chat(tokens=(9, 9), reply_id="r"), scope="sdk"), span(1, 0, 5, own)):
        web().post("/v1/traces", json=export(arriving))
        assert len(store.select()) == 1

    assert store.select() == ["a" * 18]
