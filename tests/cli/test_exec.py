"""`parl exec`: what it reads, what it prints and how it exits."""

import re

from tests.cli.shell import APP
from tests.cli.shop import ESCAPES

PLAN = '1. price("thé")\n2. price("jam")\n3. finish([$1, $2])\n'


def test_a_run_that_succeeds_shows_its_steps_and_ends_with_its_answer(shell):
    done = shell.exec(PLAN).ends(0)
    assert re.search(r"^1 +price +SUCCESS", done.out, re.MULTILINE)
    assert '1. price(item="thé") -> 450' in done.out
    assert done.out.endswith("\n[450, 450]\n")


def test_a_bad_plan_exits_with_1_and_names_the_line_and_the_cause(shell):
    misspelt = shell.exec('1. price("tea")\n2. prise("jam")', "--json")
    wrong = shell.exec("1. price(item=[1])")
    assert misspelt.json(1)["status"] == "FAILED"
    assert "line 2: there is no tool named prise; did you mean price?" in misspelt.err
    assert re.search("error: .*item.*string", wrong.ends(1).err)


def test_an_empty_or_unfinished_plan_is_one_line(local):
    empty, cut = local.exec(""), local.exec('1. price("tea"')
    assert empty.error().startswith("the plan has no steps")
    assert cut.error().startswith("line 1")


def test_json_is_alone_on_stdout_whatever_the_app_and_its_tools_print(local):
    (local.folder / "loud.py").write_text("print('importing')\nfrom tests.cli.shop import app")
    done = local.exec("1. noisy()\n2. finish($1)", "--json", "--request-id", "a", app="loud.py")
    assert done.json()["answer"] == "quiet"
    for text in ("importing", "from print", "from the descriptor", "from a child"):
        assert text in done.err
    assert local.parl("show", "a", "--json", "--app", "loud").json() == done.json()


def test_a_plan_file_may_have_a_title_a_bom_and_any_line_ending(local):
    text = f"Prices for Monday\n\n{PLAN}".replace("\n", "\r\n")
    (local.folder / "titled.txt").write_bytes(text.encode("utf-8-sig"))
    (local.folder / "bare.txt").write_bytes(PLAN.replace("\n", "\r").encode("utf-8-sig"))
    runs = [local.parl("exec", name, "--json", app=APP) for name in ("titled.txt", "bare.txt")]
    for outcome in (run.json() for run in runs):
        assert (outcome["answer"], outcome["steps"]["1"]["args"]) == ([450, 450], {"item": "thé"})


def test_a_plan_file_that_cannot_be_read_is_one_line(local):
    (local.folder / "wide.txt").write_bytes(PLAN.encode("utf-16"))
    missing, wide = (local.parl("exec", name, app=APP) for name in ("no.txt", "wide.txt"))
    assert missing.error() == "can't read no.txt: No such file or directory"
    assert wide.error() == "wide.txt is not UTF-8 text; save it as UTF-8"


def test_an_app_that_is_not_named_or_does_not_import_is_one_line(local):
    (local.folder / "broken.py").write_text("import parl\nraise KeyError('a')")
    unnamed, broken = local.exec(PLAN, app=""), local.exec(PLAN, app="broken")
    assert unnamed.error().startswith("say where the tools are: --app")
    assert re.fullmatch(r"can't import broken: KeyError: 'a' \(.*py, line 2\)", broken.error())


def test_markup_and_terminal_escapes_from_a_tool_stay_text(local):
    answered = local.exec("1. escapes()\n2. finish($1)")
    failed = local.exec("1. escapes(fail=true)", "--request-id", "bad")
    as_json = local.exec("1. escapes()\n2. finish($1)", "--json")
    assert as_json.json()["answer"] == ESCAPES
    assert "second line" in failed.error()
    later = [local.parl("runs"), local.parl("replay", "bad")]
    for command in (answered.ends(), failed, as_json, *(command.ends() for command in later)):
        assert "[bold]loud[/bold] [/oops]" in command.out
        assert not re.search("[\x1b\x07\x9b]", command.out + command.err)


def test_a_run_is_shown_in_a_locale_that_has_only_ascii(local):
    done = local.exec(PLAN, env={"PYTHONIOENCODING": "ascii"}).ends()
    assert re.search(r"SUCCESS[ .]+#", done.out) and r'item="th\xe9"' in done.out


def test_a_terminal_gets_the_timeline_while_the_run_goes(local):
    terminal = {"FORCE_COLOR": "1", "TTY_COMPATIBLE": "1", "TERM": "xterm"}
    running = local.exec("1. hold(1)", "--request-id", local.id, env=terminal).prints("RUNNING")
    local.let_go()
    assert "SUCCESS" in running.ends().out


def test_a_py_file_is_a_plan_in_python(local):
    source = 'print("thé")\ntotal = sum(price(item) for item in ["tea", "jam"])\nfinish(total)\n'
    (local.folder / "total.py").write_bytes(b"\xef\xbb\xbf" + source.replace("\n", "\r\n").encode())
    assert "is ready" in local.parl("prepare").ends(0).out
    done = local.parl("exec", "total.py", app=APP).ends(0)
    assert '1. price(item="tea") -> 450' in done.out and "   line 2\n" in done.out
    assert "| thé\n" in done.out and done.out.endswith("\n900\n")
