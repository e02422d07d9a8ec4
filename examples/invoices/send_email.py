"""A worker on a topic. It sends through SMTP_SERVER (host:port) or, without that, to ./outbox."""

import base64
import hashlib
import os
import smtplib
from email.message import EmailMessage
from pathlib import Path

from stele.external import PermanentError, Worker

worker = Worker()


@worker.topic("send-email")
def send_email(task):
    given = task.variables
    if "@" not in given["to"] or not given["to"].isprintable():
        raise PermanentError(f"{given['to']!r} is not an email address")
    # A task may be done twice. Its id stays the same, so the copies can be told for what they are.
    name = hashlib.sha256(task.id.encode()).hexdigest()[:24]
    message = EmailMessage()
    message["Message-ID"] = f"<{name}@example.com>"
    message["From"], message["To"] = "billing@example.com", given["to"]
    message["Subject"] = given["subject"]
    message.set_content(given["text"])
    if pdf := given.get("pdf"):
        message.add_attachment(base64.b64decode(pdf), "application", "pdf", filename="invoice.pdf")

    if server := os.environ.get("SMTP_SERVER"):
        with smtplib.SMTP(server, local_hostname="localhost", timeout=30) as smtp:
            smtp.send_message(message)
    else:
        Path("outbox").mkdir(exist_ok=True)
        Path("outbox", f"{name}.eml").write_bytes(bytes(message))
    return {"message_id": message["Message-ID"]}


if __name__ == "__main__":
    worker.run()
