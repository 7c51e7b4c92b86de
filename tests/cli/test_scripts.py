"""Processes that hold a run: Ctrl-C, and two in one folder."""

import signal

from tests.client.stack.watching import wait_until

HELD = '1. reserve("tea")\n2. hold($1)\n3. finish($2)'


def test_ctrl_c_cancels_a_scripts_run_and_undoes_it(shell):
    script = shell.script(HELD, env={})  # How an interpreter exits is part of the test.
    shell.sees("hold")
    script.process.send_signal(signal.SIGINT)
    assert script.ends(-signal.SIGINT).err.endswith("KeyboardInterrupt\n")
    assert shell.effects() == ["reserve tea", "hold", "release tea"]


def test_ctrl_c_cancels_parl_exec_which_shows_what_was_undone(shell):
    plan = '1. reserve("tea")\n2. charge(450) after $1'
    command = shell.exec(plan, "--request-id", shell.id).prints("parl approve")
    command.process.send_signal(signal.SIGINT)
    assert "Traceback" not in command.ends(130).err
    assert "UNDONE" in command.out and f"Run {shell.id}: CANCELLED" in command.out
    assert shell.effects() == ["reserve tea", "release tea"]


def test_ctrl_c_again_does_not_wait_for_a_write_that_hangs(local):
    script, command = local.script("1. stuck()", "a"), local.exec("1. stuck()", "--request-id", "b")
    for id, holder in (("a", script), ("b", command)):
        local.sees("stuck", id)
        holder.process.send_signal(signal.SIGINT)
        wait_until(lambda id=id: "cancel" in local.parl("replay", id).ends().out.lower())
        holder.process.send_signal(signal.SIGINT)
        assert "Traceback" not in holder.ends(-signal.SIGINT).err


def test_two_scripts_run_at_once_in_one_folder(local):
    scripts = {id: local.script(HELD, id) for id in ("first", "second")}
    for id in scripts:
        local.sees("hold", id)
    for id, script in scripts.items():
        local.let_go(id)
        assert script.json()["answer"] == "tea"
        assert local.effects(id) == ["reserve tea", "hold"]
