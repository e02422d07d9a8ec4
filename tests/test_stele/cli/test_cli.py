"""The commands, as a user types them."""

import json
import os
import shutil
import signal
import stat

import pytest
import redis

from stele import Client
from tests.support.apps import ADD, API, ASK, HANG, activity, workflow, write_app
from tests.support.redis_server import RedisServer, free_port
from tests.support.shell import Shell

NO = activity("no", "() => { console.log('\\x1b[2J\\nforged'); throw 'no' }", max_retries=0)
FLOW = workflow(
    "flow", "() => { console.log('hi'); return [api.add(1, 2), ext.askInvoke('boss')] }"
)


def app(shell, *entries):
    return write_app(shell.folder / "app", *entries)


def waiting(shell, id):
    while (status := shell.json("execution", "status", id)).get("waits_on") != "o:2-boss":
        assert status["state"] != "finished"
    return status


def test_deploy_submit_and_inspect(shell):
    assert "Deployed app" in shell.stele("deploy", app(shell, ADD, ASK, NO, FLOW)).stdout
    assert "Already deployed" in shell.stele("deploy", "app/deployment.toml").stdout
    assert f"{API}.add(a: s32, b: s32) -> result<s32, string>" in shell.stele("functions").stdout
    assert shell.json("functions")[0]["params"][0] == {"name": "a", "type": "s32"}

    assert shell.stele("execution", "submit", "-e", "run", ".../api.flow").stdout == "run\n"
    assert "it is queued" in shell.stele("execution", "result", "run", status=1).stderr
    assert "None. Start one" in shell.stele("status").stdout
    shell.worker()
    assert waiting(shell, "run")["state"] == "waiting"
    assert "waiting for the step boss" in shell.stele("execution", "list", "--unfinished").stdout
    shell.stele("execution", "pause", "run")
    shell.stele("execution", "stub", "run", '{"ok": "yes"}', "--join-set", "boss")
    assert "paused" in shell.stele("execution", "status", "run").stdout
    shell.stele("execution", "unpause", "run")

    assert shell.json("execution", "result", "-f", "run") == {"ok": [3, "yes"]}
    assert shell.json("execution", "status", "run")["outcome"] == {"ok": [3, "yes"]}
    kinds = [event["event"] for event in shell.json("execution", "events", "run")]
    assert kinds == ["created", *["submitted", "response"] * 2, "finished"]
    assert "id=run.o:1-add_1" in shell.stele("execution", "events", "run").stdout
    assert [line["message"] for line in shell.json("execution", "logs", "--tree", "run")] == ["hi"]
    assert shell.json("status")["executions"]["finished"] == 1
    assert "4 functions" in shell.stele("undeploy", "app").stdout
    assert shell.json("functions") == []


def test_params_outcomes_and_exit_statuses(shell):
    shell.worker("--deploy", app(shell, ADD, NO))
    submit = "execution", "submit", "-f"
    (shell.folder / "my params.json").write_bytes(b"\xef\xbb\xbf[1,\r\n2]\r\n")
    for params in ["[1, 2]"], ['{"a": 1, "b": 2}'], ["@my params.json"], ["--", "4", "-1"]:
        assert shell.stele(*submit, "--json", ".../api.add", *params).stdout == '{"ok":3}\n'

    assert shell.json(*submit, "-e", "bad", ".../api.no", status=1) == {"err": "no"}
    logs = shell.stele("execution", "logs", "bad").stdout
    assert "\\x1b[2J\n    forged" in logs and "\x1b" not in logs
    assert shell.json(*submit, ".../api.add", status=1)["rejected"]["code"] == "invalid_params"
    assert "Did you mean .../api.add?" in shell.stele(*submit, ".../api.ad", status=1).stderr
    assert "Cannot read gone.json" in shell.stele(*submit, "f", "@gone.json", status=1).stderr
    assert "no execution" in shell.stele("execution", "events", "nobody", status=1).stderr
    shell.stele(*submit, ".../api.add", "1", "2", status=2)
    shell.stele("execution", "status", b"\xff", status=2)


def test_check_replay_and_upgrade(shell):
    pinned = FLOW + 'exec.locking_strategy = "by_component_digest"\n'
    shell.worker("--deploy", app(shell, ADD, ASK, FLOW))
    shell.stele("execution", "submit", "-e", "run", ".../api.flow")
    before = waiting(shell, "run")["version"]

    app(shell, ADD, ASK, FLOW.replace("add(1, 2)", "add(1, 5)"))
    [staying] = shell.json("deploy", "--check", "app")["staying"]
    assert staying["id"] == "run" and "At event 2" in staying["reason"]
    assert {function["version"] for function in shell.json("functions")} == {before}
    shell.stele("deploy", "app")
    assert "does not replay" in shell.stele("execution", "replay", "run", status=1).stdout
    assert "At event 2" in shell.stele("execution", "upgrade", "run", status=1).stderr

    app(shell, ADD, ASK, FLOW.replace("'boss')]", "'boss'), 'new']"))
    assert "0 unfinished runs would stay" in shell.stele("deploy", "--check", "app").stdout
    shell.stele("deploy", app(shell, ADD, ASK, pinned.replace("'boss')]", "'boss'), 'new']")))
    assert shell.json("execution", "replay", "run")["replays"]
    assert "Moved run" in shell.stele("execution", "upgrade", "run").stdout
    shell.stele("execution", "stub", "run.o:2-boss_1", '{"ok": 0}')
    assert shell.json("execution", "result", "-f", "run") == {"ok": [3, 0, "new"]}


def test_cancel_and_force(shell):
    shell.worker("--deploy", app(shell, ADD, ASK, FLOW))
    shell.stele("execution", "submit", "-e", "run", ".../api.flow")
    assert "--force" in shell.stele("execution", "cancel", "run", status=1).stderr
    shell.stele("execution", "cancel", "--force", "run")
    done = shell.stele("execution", "result", "-f", "run", status=1)
    assert json.loads(done.stdout)["execution_failed"]["kind"] == "cancelled"


def test_status_names_functions_that_nobody_can_run(shell):
    needy = activity("needy", "() => 1", env_vars=["STELLAR_KEY"])
    shell.worker("--deploy", app(shell, ADD, NO, needy), "--only", "*.needy", "--only", "*.add")
    while not (status := shell.json("status"))["workers"]:
        pass
    assert status["unrunnable"] == {
        f"{API}.needy": "no worker has STELLAR_KEY",
        f"{API}.no": "no worker's --only matches it",
    }
    assert "may lose its last writes" in shell.stele("status").stdout


def test_config(shell):
    assert "8 MiB" in shell.stele("config", "set", "value_limit", "8mib").stdout
    assert shell.json("config", "get", "value_limit") == 8 << 20
    assert "500,000 events" in shell.stele("config", "get").stdout
    assert "such as 4 MiB" in shell.stele("config", "set", "value_limit", "4MB", status=1).stderr
    assert "Did you mean log_limit?" in shell.stele("config", "get", "loglimit", status=1).stderr


def test_a_dispatcher_runs_alone_and_a_worker_without_one(shell, url):
    shell.worker("--deploy", app(shell, ADD), "--no-dispatcher")
    with redis.Redis.from_url(url, protocol=2) as client:
        client.xadd(
            "{stele}:invocations", {"function": ".../api.add", "params": "[1,2]", "reply_to": "me"}
        )
        assert shell.json("status")["executions"]["undispatched"] == 1
        shell.ready(shell.spawn("stele", "dispatcher"))
        assert b'{"ok":3}' in client.blpop(["{stele}:reply:me"], 4)[1]


def test_a_bad_app_stops_a_deploy_and_a_worker_with_no_traceback(shell):
    app(shell, ADD + "max_retry = 1")
    assert "Did you mean max_retries?" in shell.stele("deploy", "app", status=1).stderr
    assert "max_retry" in shell.run("python", "-m", "workers", "--deploy", "app", status=1).stderr
    assert "does not exist" in shell.stele("deploy", "nowhere", status=1).stderr


@pytest.mark.parametrize("command", [("stele", "status"), ("python", "-m", "workers")])
def test_a_redis_that_cannot_be_used_is_one_line_with_no_password(shell, tmp_path, command):
    with RedisServer(tmp_path / "redis", "--requirepass", "right") as locked:
        causes = {
            f"redis://:hunter2@127.0.0.1:{free_port()}": "Cannot reach Redis at 127.0.0.1",
            f"redis://:hunter2@127.0.0.1:{locked.port}": "refused the user name or password",
            "redis://:12/hunter2@127.0.0.1:1": "not valid",
            "hunter2@127.0.0.1": "not valid",
        }
        for url, cause in causes.items():
            [line] = shell.run(*command, "--redis", url, status=1).stderr.splitlines()
            assert cause in line and "hunter2" not in line


def test_a_worker_refuses_a_volatile_redis_unless_told(shell, tmp_path):
    with RedisServer(tmp_path / "redis", "--appendonly", "no") as volatile:
        refused = shell.run("python", "-m", "workers", "--redis", volatile.url, status=1)
        assert "appendonly" in refused.stderr
        shell.worker("--redis", volatile.url, "--allow-volatile").kill()


def test_the_private_redis_lives_while_any_command_does_and_keeps_its_data(bare_shell):
    """Ctrl-C must not reach Redis first, and a user's modules must not shadow Stele's."""
    shell, private = bare_shell, bare_shell.folder / ".stele"
    for name in "broker", "journal", "click":
        (shell.folder / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    shell.stele("deploy", app(shell, HANG))
    url = shell.stele("url").stdout.strip()
    assert stat.S_IMODE(private.stat().st_mode) == 0o700
    assert (private / ".gitignore").read_text() == "*\n"

    worker = shell.worker()
    shell.stele("execution", "submit", "-e", "run", ".../api.hang")
    assert shell.run("redis-cli", "-u", url, "config", "get", "bind").stdout == "bind\n127.0.0.1\n"
    assert "NOAUTH" in shell.run("redis-cli", "-p", url.rpartition(":")[2], "ping").stdout
    assert "Nothing is lost" in shell.stele("status").stdout

    os.killpg(worker.pid, signal.SIGINT)  # as Ctrl-C does
    assert "Stopping" in worker.stderr.readline()
    os.killpg(worker.pid, signal.SIGINT)
    assert worker.wait() == 0
    assert "refused" in shell.run("redis-cli", "-u", url, "ping", status=1).stderr
    status = shell.json("execution", "status", "run")
    assert (status["state"], status["attempts"]) == ("queued", 0)
    assert shell.stele("url").stdout.strip() == url


def test_commands_that_start_together_share_one_private_redis(bare_shell):
    commands = [bare_shell.spawn("stele", "functions", "--json") for _ in range(4)]
    assert [command.communicate() for command in commands] == [("[]\n", "")] * 4


def test_a_worker_restarts_its_private_redis_and_a_copied_folder_gets_its_own(bare_shell, tmp_path):
    worker = bare_shell.worker("--deploy", app(bare_shell, ADD))
    url = bare_shell.stele("url").stdout.strip()
    copy = Shell(shutil.copytree(bare_shell.folder, tmp_path / "copy"))
    copy.stele("undeploy", "app")
    assert copy.stele("url").stdout.strip() != url

    with redis.Redis.from_url(url, protocol=2) as client:
        os.kill(client.info()["process_id"], signal.SIGKILL)
    assert any("Redis is back" in line for line in worker.stderr)
    with Client(url) as client:
        assert client.call(f"{API}.add", [1, 2]) == 3
    worker.stderr.close()
    worker.send_signal(signal.SIGHUP)  # as closing its terminal does
    assert worker.wait() == 0
