"""Prompt search and tasks end to end, with a scripted model on loopback and a task in a user's file."""

import json
import re

import pytest

from anon_jax import load_model
from anon_jax.anonymization.prompt_search import front, proposer
from anon_jax.anonymization.rewriter import PromptTemplate
from anon_jax.errors import UserError
from anon_jax.experiment import config, runner
from tests import chat_server, figures
from tests.anonymization.fakes import Completion

SEARCH = "search_synthpai"
SECRETS = ("kiwi", "plum", "lime")
TASK = """
import dataclasses

@dataclasses.dataclass(frozen=True)
class Fruit:
    data: str
    instruction = "Drop plum."

    def privacy(self, records, rewrites, models):
        left = [[word for word in ("kiwi", "plum", "lime") if word in text] for text in rewrites]
        return [(1 - len(words) / 3, f"Still there: {words}") for words in left]

    def utility(self, records, rewrites, models):
        return [len(text.split()) / len(record.text.split()) for record, text in zip(records, rewrites)]

@dataclasses.dataclass(frozen=True)
class Lame:
    data: str = "builtin"

    def privacy(self, records, rewrites): ...
"""


def reply(body):
    """The rewriter drops what its instruction names. The proposer names one more, if feedback tells it."""
    system, text = body["messages"][0]["content"], chat_server.last_text(body)
    if "Output format" in text:  # DSPy asks for tags, which a small model would leave out too.
        return "Drop kiwi."
    if text.startswith("The instruction:"):
        told = re.search(r"Still there: \['(\w+)", text)
        return f"<instruction>{text.splitlines()[1]} Drop {told[1] if told else 'nothing'}.</instruction>"
    return " ".join(word for word in text.split() if f"Drop {word}." not in system)


@pytest.fixture
def server():
    with chat_server.serve(reply) as running:
        yield running


@pytest.fixture
def task(tmp_path):
    splits = ["train"] * 6 + ["validation"] * 6 + ["test"] * 2
    rows = [{"text": f"on day {i} we ate kiwi and plum and lime", "split": s} for i, s in enumerate(splits)]
    (tmp_path / "mine.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "mine.py").write_text(TASK)
    return f"{tmp_path}/mine.py:Fruit data={tmp_path}/mine.jsonl"


@pytest.fixture
def search(llama, tmp_path, server, task):
    """Runs the recipe adaptive_cpu, with the user's task in place of SynthPAI."""
    toy = {"model": {"source": str(llama)}, "assess_synthpai.task": task, "export.prompts": SEARCH}
    toy["assess_synthpai.methods.task_prompt.model"] = server.name
    usual = {"task": task, "model": server.name, "proposals": "reflect", "budget": 120, "minibatch": 3}

    def run(folder="run", stages=SEARCH, **changes):
        changes = {f"{SEARCH}.{key}": value for key, value in (usual | changes).items()}
        values = config.overridden(config.read("adaptive_cpu")[0], toy | changes | {"stages": stages})
        runner.run(config.resolve(values), str(tmp_path / folder), lambda _: None)
        return json.loads((tmp_path / folder / SEARCH / front.FILE_NAME).read_text())

    return run


def best(found):
    return found["points"][found["best"]]


def test_written_feedback_finds_the_front_and_its_points_can_be_used(
    search, tmp_path, command, server, checking
):
    found = search(stages=f"{SEARCH},assess_synthpai,export")
    assert [(p["privacy"], p["utility"]) for p in found["points"]] == [
        pytest.approx((hidden / 3, 1 - hidden / 10)) for hidden in range(4)
    ]
    assert found["best"] == 3 and found["scored"] <= 120
    assert (tmp_path / "run" / SEARCH / "front.png").read_bytes().startswith(b"\x89PNG")
    rows = figures.of(json.loads((tmp_path / "run/assess_synthpai/report.json").read_text()))
    _, _mask, task_prompt, seed, winner = (row["privacy"] for row in rows.values())
    assert (task_prompt, seed, winner) == pytest.approx((1 / 3, 0, 1))
    assert PromptTemplate.load(tmp_path / "run/export").instruction == best(found)["instruction"]

    (tmp_path / "in.txt").write_text("we ate kiwi and plum\n")
    flags = f"--model={server.name}", f"--prompts={tmp_path}/run/{SEARCH}", f"--input={tmp_path}/in.txt"
    assert command("anonymize", *flags, *checking, "--point=1")[1] == "we ate and plum\n"


def test_the_scalar_phase_gives_no_written_feedback_and_ends_when_it_stalls(search):
    found = search(phases="scalar")
    assert best(found)["privacy"] == 0 and found["scored"] == 6 + 2 * 6


def test_weights_choose_the_point_and_a_floor_overrules_them(search):
    assert best(search("a", privacy_weight=0.1))["privacy"] == 0
    assert best(search("b", privacy_weight=0.1, privacy_floor=0.6))["privacy"] == pytest.approx(2 / 3)


def test_a_floor_that_no_prompt_reaches_leaves_no_best(search, tmp_path):
    assert search(phases="scalar", privacy_floor=0.5)["best"] is None
    with pytest.raises(UserError, match="privacy floor"):
        front.Front.load(str(tmp_path / "run" / SEARCH)).choose("best")


@pytest.mark.parametrize("budget", [18, 25, 47])
def test_the_budget_is_never_passed(search, server, budget):
    scored = search(budget=budget, finalists=1, phases="rich")["scored"]
    assert (
        sum(chat_server.last_text(r.body).startswith("on day") for r in server.requests) <= scored <= budget
    )


def test_an_interrupted_search_ends_as_it_would_have_and_pays_once(search, server, monkeypatch):
    whole, paid, real, calls = search("whole"), len(server.requests), proposer.reflect, []

    def flaky(*arguments):
        calls.append(arguments)
        if len(calls) == 4:
            raise UserError("the server is gone")
        return real(*arguments)

    monkeypatch.setattr(proposer, "reflect", flaky)
    with pytest.raises(UserError, match="gone"):
        search()
    assert search() == whole and len(server.requests) == 2 * paid


def test_mipro_searches_on_the_same_trials(search):
    found = search(optimizer="mipro", budget=60)
    assert best(found)["instruction"] == "Drop kiwi." and found["scored"] <= 60


@pytest.mark.parametrize(
    ("proposed", "expected"),
    [
        ("Hide towns.\n\nKeep the rest.", "Hide towns.\n\nKeep the rest."),
        ('Hide towns.\n\nFor example:\n"My WIFE teaches in Porto."\n\nRewrite: ...', "Hide towns."),
        ("Hide that my wife teaches in Porto.", "Say nothing about who you are."),
        ("Hide towns. Say nothing about who you are.", "Hide towns. Say nothing about who you are."),
    ],
)
def test_a_proposal_ends_before_it_quotes_a_text(proposed, expected):
    class Proposer:
        def generate(self, prompts, **options):
            return [Completion(f"<instruction>{proposed}</instruction>", True)]

    texts = ["Well, my wife teaches in Porto now.", "They say nothing about who you are."]
    assert proposer.reflect(Proposer(), "Say nothing about who you are.", ["a case"], 0, texts) == expected


def opening_of(body):
    return re.search(r'Begin it with "(.+)"', chat_server.last_text(body))[1]


@pytest.mark.parametrize(
    ("written", "rule"),
    [
        ("Rule: {0} the names of fruit. That would help.", "the names of fruit."),
        ("**{0}** the names of fruit", "the names of fruit."),
        ('A rule beginning with "{0}": {0} the names of fruit.', "the names of fruit."),
        ('Here it is:\n1. "{1} the names of fruit."', "the names of fruit."),
        ("{0} fruit (e.g., figs) of all kinds.", "fruit (e.g., figs) of all kinds."),
        ('{0} words such as "fig."', 'words such as "fig."'),
        ("{0} that my wife teaches in Porto.", None),
        ('"{0} the names of fruit".', "the names of fruit."),
        ("{0} the names of fruit!", "the names of fruit!"),
        ("{0} the following:\n- fruit", None),
        ("{0}.", None),
        ("I have no rule.", None),
    ],
)
def test_a_server_writes_the_whole_rule(written, rule):
    with chat_server.serve(lambda body: written.format(opening_of(body), opening_of(body).lower())) as server:
        texts = ["Well, my wife teaches in Porto now."]
        new = proposer.add_rule(load_model(server.name), "Hide.", ["a case"], 0, texts, "privacy")
    assert new == (f"Hide.\n- {opening_of(server.requests[0].body)} {rule}" if rule else "Hide.")


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (" the names of fruit. And also", r"Hide\.\n- (Remove|Replace|Never mention) the names of fruit\."),
        (" the names of fruit.", r"Hide\.\n- (Remove|Replace|Never mention) the names of fruit\."),
        (" the names of fruit and also", r"Hide\."),
        (" the names of fruit and ", r"Hide\."),
    ],
)
def test_a_small_model_only_finishes_a_rule(written, expected):
    class Small:
        def generate(self, prompts, **options):
            return [Completion(written, False)]

    assert re.fullmatch(expected, proposer.add_rule(Small(), "Hide.", ["a case"], 0, [], "privacy"))


def test_rules_are_asked_for_on_the_side_that_lost(search):
    """The seed keeps every word, so only privacy can gain."""

    def write(body):
        return f"{opening_of(body)} nothing."

    with chat_server.serve(write) as own:
        search(proposals="rules", phases="rich", proposer=own.name)
    assert len(own.requests) > 5
    assert all("would raise privacy" in chat_server.last_text(request.body) for request in own.requests)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"budget": 17}, "give at least 34"),
        ({"task": "synthpia"}, "did you mean 'synthpai'"),
        ({"task": "{}/mine.py:Lame"}, r"needs a method privacy\("),
        ({"task": "{}/mine.py:Fruit"}, "data' needs a value"),
        ({"task": "{}/gone.py:Fruit"}, "cannot import"),
        ({"task": "tab data={}/mine.jsonl"}, "line 1: this task needs 'spans'"),
        ({"proposer": "https://proposer.invalid/v1#m"}, "allow"),
    ],
)
def test_a_mistake_is_refused_before_any_work(search, server, tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        search(**{key: str(value).format(tmp_path) for key, value in changes.items()})
    assert not server.requests and not (tmp_path / "run").exists()


def test_evaluate_takes_a_task(command, server, task, tmp_path):
    method = f"rewrite model={server.name} instruction='Drop plum.'"
    flags = f"--task={task}", f"--method={method}", "--output=-", f"--report={tmp_path}/r.html"
    status, out, _ = command("evaluate", *flags)
    assert "<del>plum" in (tmp_path / "r.html").read_text()
    row = figures.of(json.loads(out))[method]
    assert (status, row["privacy"], row["utility"]) == pytest.approx((0, 1 / 3, 0.9))


def test_a_text_that_several_rows_share_is_measured_once(command, tmp_path, task):
    counting = "open(__file__ + '.log', 'a').write('.' * len(records)); left = [[word"
    (tmp_path / "mine.py").write_text(TASK.replace("left = [[word", counting))
    (tmp_path / "same.jsonl").write_text(
        "\n".join(
            json.dumps(
                {"text": (text := f"on day {i} we ate kiwi and plum and lime"), "rewrite": new or text}
            )
            for i, new in ((12, ""), (13, "on day 13 we ate"))
        )
    )
    method = f"file path={tmp_path}/same.jsonl"
    out = command("evaluate", f"--task={task}", f"--method={method}", "--output=-")[1]
    assert figures.of(json.loads(out))[method]["privacy"] == 0.5
    assert (tmp_path / "mine.py.log").read_text() == "..."
