"""The examples that use HTTP, and the producers."""

import asyncio
import email
import email.policy
import hmac
import json
import re
import shutil

import pytest

from tests.support.engine import PATIENCE
from tests.support.shell import ROOT

EXAMPLES = ROOT / "examples"
SEND = "billing:invoices/flow.send"


async def run_worker(shell, site, name, **env):
    command = shell.bin / "python", EXAMPLES / "invoices" / name
    return await asyncio.to_thread(shell.ready, shell.spawn(*command, STELE_URL=site.url, **env))


async def test_an_invoice_is_made_and_mailed_by_two_python_workers(engine, site, shell):
    mails = []

    async def smtp(reader, writer):
        writer.write(b"220 \r\n")
        async for line in reader:
            if line.lower() == b"data\r\n":
                writer.write(b"354 \r\n")
                mails.append(await reader.readuntil(b"\r\n.\r\n"))
            writer.write(b"221 \r\n" if line.lower() == b"quit\r\n" else b"250 \r\n")
        writer.close()

    await engine.deploy_folder(EXAMPLES / "invoices")
    await engine.worker()
    async with await asyncio.start_server(smtp, "127.0.0.1", 0) as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        await asyncio.gather(
            run_worker(shell, site, "generate_pdf.py"),
            run_worker(shell, site, "send_email.py", SMTP_SERVER=address),
        )
        outcome = await engine.call(SEND, 17, "ada@example.test", 1250)
        assert await engine.call(SEND, 18, "(x)", 1) == {"err": "'(x)' is not an email address"}

    [message] = [email.message_from_bytes(mail, policy=email.policy.default) for mail in mails]
    assert (message["Message-ID"], message["Subject"]) == (outcome["ok"], "Invoice 17")
    pdf = next(message.iter_attachments()).get_content()
    assert pdf.startswith(b"%PDF-") and b"(Total: 12.50)" in pdf
    offsets = [int(offset) for offset in re.findall(rb"(\d{10}) 00000 n", pdf)]
    assert [pdf[at : at + 7] for at in offsets] == [b"%d 0 obj" % n for n in range(1, 6)]


async def test_an_order_is_invoiced_and_paid_after_its_address_is_corrected(engine, site, shell):
    await engine.deploy_folder(EXAMPLES / "invoices")
    await engine.deploy_folder(EXAMPLES / "order")
    await engine.worker()
    await asyncio.gather(
        run_worker(shell, site, "generate_pdf.py"),
        run_worker(shell, site, "send_email.py", SMTP_SERVER=""),
    )
    order = {"number": 17, "email": "ada", "total": 12.5}
    await engine.client.submit("process:order", order, id="run")
    [task] = await site.fetch("correct")
    await site.report(task, "complete", variables={"email": "ada@example.test"})
    payment = {"message_name": "payment", "correlation_key": "17", "variables": {"by": "card"}}
    assert (await site.api("POST", "/v1/messages", payment)).status == 200

    variables = (await engine.outcome())["ok"]
    [file] = (shell.folder / "outbox").iterdir()
    mail = email.message_from_bytes(file.read_bytes(), policy=email.policy.default)
    assert (mail["Message-ID"], variables["by"]) == (variables["message_id"], "card")
    assert b"(Total: 12.5)" in next(mail.iter_attachments()).get_content()


async def test_with_no_mail_server_a_mail_goes_to_the_outbox(engine, site, shell):
    await engine.deploy_folder(EXAMPLES / "invoices")
    await run_worker(shell, site, "send_email.py", SMTP_SERVER="")
    mail = {"to": "ada@example.test", "subject": "Hello", "text": "Hi."}
    sent = await engine.client.call("topic:send-email", mail, timeout=PATIENCE)
    [file] = (shell.folder / "outbox").iterdir()
    assert email.message_from_bytes(file.read_bytes())["Message-ID"] == sent["message_id"]


async def test_only_a_signed_event_starts_a_workflow_and_only_once(engine, serve):
    await engine.deploy_folder(EXAMPLES / "signed-webhook")
    await engine.worker()
    site = await serve(env={"HOOK_KEY": "shared"})

    async def send(event, key=b"shared"):
        body = event if isinstance(event, bytes) else json.dumps(event).encode()
        headers = {"X-Signature": hmac.digest(key, body, "sha256").hex()}
        return await site.hook("/events", "POST", data=body, headers=headers)

    paid = {"id": "7", "order": "A-17"}
    assert (await send(paid, b"guessed")).status == 401
    assert (await site.hook("/events", "POST", paid, headers={"X-Signature": "z"})).status == 401
    unusable = b"{", None, {"id": "7"}, {"id": "a b", "order": ""}
    assert [(await send(event)).status for event in unusable] == [400, 422, 422, 422]
    assert await site.get("/v1/executions") == []
    assert [(await send(paid))[:2] for _ in range(2)] == [(202, {"id": "event-7"})] * 2
    assert await engine.outcome("event-7") == {"ok": "fulfilled A-17"}
    assert len(await site.get("/v1/executions")) == 1


@pytest.mark.parametrize(
    ("program", "name", "printed"),
    [
        ("sh", "label.sh", '"outcome":{"ok":"shipped, boxes: 1"}'),
        ("python", "label.py", "shipped, boxes: 2"),
        ("node", "label.mjs", '{"ok":"shipped, boxes: 3"}'),
    ],
)
async def test_a_producer_gets_its_outcome(engine, serve, shell, program, name, printed):
    if not shutil.which(program, path=shell.env["PATH"]):
        pytest.skip(f"{program} is not installed")
    await engine.deploy_folder(EXAMPLES / "saga")
    await engine.worker()
    shell.env |= {"STELE_URL": (await serve(token="t0ken")).url, "STELE_API_TOKEN": "t0ken"}
    done = await asyncio.to_thread(shell.run, program, EXAMPLES / "producers" / name)
    assert printed in done.stdout
