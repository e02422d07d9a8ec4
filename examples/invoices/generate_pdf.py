"""An ordinary function as a typed step: keyword arguments in, a plain value out."""

import base64
import re

from stele.external import PermanentError, Worker

MAX_LINES = 35

worker = Worker()


@worker.activity("billing:invoices/steps.generate-pdf")
def generate_pdf(title, lines):
    """One page, in base64."""
    if len(lines) > MAX_LINES:
        raise PermanentError(f"a page holds {MAX_LINES} lines")
    shown = b" ".join(b"(%b) '" % escape(line) for line in [title, "", *lines])
    text = b"BT /F 12 Tf 20 TL 60 800 Td %b ET" % shown
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        b"<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        b"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 595 842] /Contents 4 0 R"
        b" /Resources << /Font << /F 5 0 R >> >> >>",
        b"<< /Length %d >>\nstream\n%b\nendstream" % (len(text), text),
        b"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>",
    ]
    pdf, index = b"%PDF-1.4\n", b"xref\n0 6\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        index += b"%010d 00000 n \n" % len(pdf)
        pdf += b"%d 0 obj\n%b\nendobj\n" % (number, body)
    trailer = b"trailer\n<< /Size 6 /Root 1 0 R >>\nstartxref\n%d\n%%%%EOF\n" % len(pdf)
    return base64.b64encode(pdf + index + trailer).decode()


def escape(line):
    return re.sub(rb"[()\\]", rb"\\\g<0>", line.encode("cp1252", errors="replace"))


if __name__ == "__main__":
    worker.run()
