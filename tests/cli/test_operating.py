"""Looking at a run and acting on it from another process, while its own lives and after."""

import re
import shlex
import signal

from tests.cli.shell import APP
from tests.client.stack.watching import wait_until

CHARGE = '1. reserve("tea")\n2. charge(450) after $1\n3. finish($2)'
HELD = '1. reserve("tea")\n2. hold($1)\n3. finish($2)'


def waiting(shell, plan=CHARGE, *flags):
    return shell.exec(plan, "--request-id", shell.id, *flags).prints("parl approve")


def test_a_held_run_is_listed_shown_and_approved_by_the_command_that_it_prints(shell):
    tenant = ("--tenant", shell.id)
    holder = waiting(shell, CHARGE, *tenant)
    shown = shell.parl("show", shell.id, *tenant)
    # On Kafka, a list trails the log.
    wait_until(lambda: shell.parl("runs", *tenant).ends().out.startswith(shell.id))
    seen = re.search(r"charge\(cents=450\) waits for approval \((.*)\)", shown.ends().out)
    approve = shlex.split(re.search("parl (approve.*)", holder.out)[1])
    assert "Approved step 2: charge(cents=450)" in shell.parl(*approve, *seen[1].split()).ends().out
    assert holder.ends().out.endswith("\ncharged 450\n")
    assert shell.effects() == ["reserve tea", "charge 450"]


def test_a_denial_fails_a_held_run_with_its_reason(shell):
    holder = waiting(shell)
    shell.parl("deny", shell.id, 2, "--reason", "too dear").ends()
    assert "denied: too dear" in holder.ends(1).err
    assert shell.effects() == ["reserve tea", "release tea"]


def test_a_cancel_ends_a_scripts_run_and_undoes_it(shell):
    script = shell.script(HELD)
    shell.sees("hold")
    shell.parl("cancel", shell.id).ends()
    assert script.json()["status"] == "CANCELLED"
    assert shell.effects() == ["reserve tea", "hold", "release tea"]


def test_what_cannot_be_done_to_a_run_is_one_line(local):
    assert "no app has runs" in local.parl("runs").error()
    holder = waiting(local)
    unknown = local.parl("show", "nobody")
    stale = local.parl("approve", local.id, 2, "--args-hash", "0")
    assert unknown.error().startswith("there is no run nobody")
    assert "other arguments" in stale.error()
    local.parl("approve", local.id, 2).ends()
    holder.ends()
    assert local.parl("cancel", local.id).error() == f"run {local.id} has already ended SUCCESS"


def test_on_kafka_a_run_outlives_the_process_that_submitted_it(remote):
    waiting(remote).kill()
    remote.parl("approve", remote.id, 2).ends()
    assert remote.script(CHARGE).json()["answer"] == "charged 450"
    assert remote.effects() == ["reserve tea", "charge 450"]


def test_approving_a_killed_run_with_the_app_finishes_it(local):
    waiting(local).kill()
    shown, listed = local.parl("show", local.id), local.parl("runs", "--json")
    assert "No process has this run" in shown.ends().out
    assert [(run["request_id"], run["status"]) for run in listed.json()] == [(local.id, "WAITING")]
    assert local.parl("approve", local.id, 2, "--app", APP).ends().out.endswith("\ncharged 450\n")
    assert local.effects() == ["reserve tea", "charge 450"]


def test_cancelling_a_killed_run_with_the_app_undoes_it(local):
    waiting(local).kill()
    assert f"Run {local.id}: CANCELLED" in local.parl("cancel", local.id, "--app", APP).ends().out
    assert local.effects() == ["reserve tea", "release tea"]


def test_a_denial_without_the_app_is_kept_until_the_run_is_resubmitted(local):
    waiting(local).kill()
    assert "No process has this run" in local.parl("deny", local.id, 2).ends().out
    assert local.script(CHARGE).json()["steps"]["2"]["error"] == "denied"
    assert local.effects() == ["reserve tea", "release tea"]


def test_parl_run_resumes_runs_killed_before_and_after_it_started(local):
    early, late = local.script(HELD, "early"), local.script(HELD, "late")
    local.sees("hold", "early")
    local.sees("hold", "late")
    early.kill()
    server = local.parl("run", "--app", APP, "--port", 0).prints("ready")
    assert re.fullmatch(r"resumed early\nshop on http://127.0.0.1:\d+ is ready\n", server.out)
    late.kill()
    server.prints("resumed late")
    local.let_go("early")
    local.let_go("late")
    attached = {id: local.script(HELD, id) for id in ("early", "late")}
    for id, script in attached.items():
        assert script.json()["answer"] == "tea"
        assert local.effects(id).count("reserve tea") == 1
    server.process.send_signal(signal.SIGTERM)
    assert server.ends(0).err == ""


def test_a_settled_run_goes_on_from_a_step_and_a_replay_calls_no_tool(shell):
    plan = '1. price("tea")\n2. ship($1)\n3. hold($2)\n4. finish($3)'
    shell.exec(plan, "--request-id", shell.id).ends(1)
    story = shell.parl("replay", shell.id)
    lead = "Step 2 (ship) may or may not have happened: OSError: the line dropped.\n"
    assert shell.parl("show", shell.id).ends().out.startswith(lead)
    shell.parl("settle", shell.id, 2, "--applied", "--output", '"parcel 7"').ends()
    assert "step 2 (ship) UNKNOWN: OSError: the line dropped" in story.ends().out
    new = f"{shell.id}-again"
    shell.let_go(new)
    again = shell.parl("replay", shell.id, "--from-step", 3, "--request-id", new, "--json", app=APP)
    assert again.json()["answer"] == "parcel 7"
    assert (shell.effects(), shell.effects(new)) == (["price tea", "ship"], ["hold"])
