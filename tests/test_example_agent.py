"""examples/agent in Chromium, with the real `openai` package and a local mock of its API."""

import json
import queue
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from stele import Client
from tests.support.browser import browser as browser
from tests.support.engine import PATIENCE
from tests.support.server import start
from tests.support.shell import ROOT

expect.set_options(timeout=1000 * PATIENCE)


class Completion(BaseHTTPRequestHandler):
    """One request to the model, which stays open while the test writes its answer."""

    def do_POST(self):
        self.messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        self.is_over = threading.Event()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.write(role="assistant")
        self.server.requests.put(self)
        self.is_over.wait(PATIENCE)

    def write(self, finish_reason=None, **delta):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        chunk = {"id": "c", "object": "chat.completion.chunk", "created": 0, "model": "mock"}
        self.send_event(chunk | {"choices": [choice]})

    def send_event(self, data):
        self.wfile.write(f"data: {json.dumps(data)}\n\n".encode())

    def say(self, text):
        self.write("stop", content=text)
        self.is_over.set()

    def call(self, *calls):
        for index, (name, order) in enumerate(calls):
            function = {"name": name, "arguments": json.dumps({"order": order})}
            call = {"id": f"{name}-{order}", "type": "function", "function": function}
            self.write(tool_calls=[call | {"index": index}])
        self.write("tool_calls")
        self.is_over.set()

    def fail(self):
        self.send_event({"error": {"message": "The model is overloaded."}})
        self.is_over.set()

    def last(self, count):
        return [message["content"] for message in self.messages[-count:]]

    def log_message(self, *_):
        pass


@pytest.fixture
def model():
    with ThreadingHTTPServer(("127.0.0.1", 0), Completion) as server:
        server.requests = queue.Queue()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def page(browser, shell, model):
    shutil.copytree(ROOT / "examples/agent", shell.folder, dirs_exist_ok=True)
    variables = {
        "OPENAI_BASE_URL": f"http://127.0.0.1:{model.server_port}/v1",
        "OPENAI_API_KEY": "mock",
        "STELE_API_TOKEN": "unknown-to-the-page",
    }
    _, api, _ = start(shell, "dev", "--app", "jobs:app", **variables)
    site = shell.spawn(shell.bin / "python", "-u", "web.py", PORT="0", STELE_URL=api)
    with browser.new_page() as page:
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(re.search(r"http://\S+", site.stdout.readline())[0])
        yield page
        assert faults == []


def test_the_agent_streams_runs_tools_asks_for_approval_and_can_be_interrupted(
    page, model, url, shell
):
    def asked():
        return model.requests.get(timeout=PATIENCE)

    def say(text):
        with page.expect_response("**/say"):
            page.get_by_label("Message").fill(text)
            page.keyboard.press("Enter")

    lines = page.locator("#log p")
    question = page.locator("#question")

    # Tokens show while the model is still answering, as text, and a retry replaces them.
    say("Hello")
    answer = asked()
    answer.write(content="<b>Go")
    expect(lines).to_have_text(["Hello", "<b>Go"])
    answer.fail()
    asked().say("Good day.")
    expect(lines).to_have_text(["Hello", "Good day."])

    # A look-up does not wait behind an approval. Neither a chat message nor a second click on
    # one question answers the next.
    say("Refund both")
    asked().call(("refund", 1), ("refund", 2), ("look_up", 3), ("invented", 4))
    expect(question).to_have_text("Refund order 1?")
    id = "chat-" + page.url.partition("#")[2]
    with Client(url) as client:
        assert client.state(id) == {"status": "waiting for approval", "question": "Refund order 1?"}
        [look_up] = [
            event["id"]
            for event in shell.json("execution", "events", id)
            if event["event"] == "submitted" and "look_up" in event["id"]
        ]
        assert client.execution(look_up).result(PATIENCE) == "Order 3 was lost in the post."
        say("yes")
        page.get_by_role("button", name="Approve").click()
        expect(question).to_have_text("Refund order 2?")
        client.send(id, "Decide", {"call_id": "refund-1", "approved": True})
    page.reload()
    expect(question).to_have_text("Refund order 2?")
    page.get_by_role("button", name="Deny").click()
    answer = asked()
    assert answer.last(4) == [
        "Order 1 is refunded.",
        "The user did not approve this.",
        "Order 3 was lost in the post.",
        "The call failed: KeyError('invented')",
    ]
    answer.say("One is refunded.")

    # The message that waited begins the next turn, which is stopped in mid-answer.
    answer = asked()
    assert answer.last(2) == ["One is refunded.", "yes"]
    answer.write(content="Once upon")
    expect(lines.last).to_have_text("Once upon")
    page.get_by_role("button", name="Stop").click()
    expect(lines.last).to_have_text("Interrupted.")
    answer.is_over.set()

    # A turn that is stopped at a question leaves no tool call without a result.
    say("Refund another")
    asked().call(("refund", 5))
    expect(question).to_have_text("Refund order 5?")
    page.get_by_role("button", name="Stop").click()
    expect(question).to_be_hidden()
    say("Bye")
    answer = asked()
    assert answer.last(2) == ["The user interrupted this call. It may have had its effect.", "Bye"]
    answer.say("Goodbye.")
    expect(lines).to_have_text(
        [
            *("Hello", "Good day.", "Refund both", "One is refunded."),
            *("yes", "Once upon", "Interrupted."),
            *("Refund another", "Interrupted.", "Bye", "Goodbye."),
        ]
    )
