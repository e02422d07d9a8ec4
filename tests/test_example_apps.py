"""The Python apps under examples/, with their real packages, on real workers."""

import asyncio
import json
import shutil
import textwrap

from aiohttp import web
from PIL import Image

from tests.support.shell import ROOT


def copy_example(shell, name):
    shutil.copytree(ROOT / "examples" / name, shell.folder, dirs_exist_ok=True)


def run_python(shell, code):
    """Runs a program in the example's folder, and returns the JSON that it prints."""
    return json.loads(shell.run("python", "-c", textwrap.dedent(code)).stdout)


SHIPPING_REQUESTS = """
    import json
    from fastapi.testclient import TestClient
    from web import api

    def shipment(order):
        while (response := client.get(f"/shipments/{order}")).status_code == 202:
            pass
        return [response.status_code, response.json()]

    with TestClient(api) as client:
        for order, postcode in (1, "N1"), (1, "N1"), (2, "moon"):
            response = client.put(f"/shipments/{order}", json={"postcode": postcode, "grams": 500})
            assert response.status_code == 202
        print(json.dumps([shipment(order) for order in (1, 2, 3)]))
"""


async def test_the_fastapi_app_books_the_cheapest_carrier_once(shell, server):
    def price(amount, status=200):
        async def answer(request):
            is_served = request.query["postcode"] != "moon"
            return web.json_response({"price": amount}, status=status if is_served else 404)

        return answer

    replies = [
        web.Response(status=429, headers={"Retry-After": "0.01"}),
        web.json_response({"tracking": "B-7"}),
    ]

    async def book(request):
        return replies.pop(0)

    server.routes["/ant/price"] = price("10.10")
    server.routes["/bee/price"] = price("9.90")
    server.routes["/cat/price"] = price("1.00", status=500)
    server.routes["/bee/book"] = book
    copy_example(shell, "fastapi-quotes")
    shell.worker("--app", "jobs:app", CARRIERS_URL=server.url)

    assert await asyncio.to_thread(run_python, shell, SHIPPING_REQUESTS) == [
        [200, {"quote": {"carrier": "bee", "price": "9.90"}, "tracking": "B-7"}],
        [422, {"detail": "No carrier delivers to moon."}],
        [404, {"detail": "This order has no shipment."}],
    ]
    bookings = [seen for seen in server.seen if seen.path.endswith("/book")]
    first, second = [seen.headers["idempotency-key"] for seen in bookings]
    assert first == second and first.startswith("shipment-1.")


SIGN_UPS = """
    import json
    import mysite.worker
    from accounts.jobs import onboard, send_welcome
    from accounts.models import Account
    from django.db import transaction
    from django.test import Client

    def sign_up(email):
        return Client(SERVER_NAME="localhost").post("/signup", {"email": email}).json()["id"]

    with transaction.atomic():
        sign_up("rolled-back@example.com")
        transaction.set_rollback(True)
    forgetful = sign_up("ada@example.com")
    with transaction.atomic():
        prompt = sign_up("bo@example.com")
        Account.objects.filter(pk=prompt).update(confirmed=True)

    reminded = [onboard.get(f"onboard-{id}").result(60) for id in (forgetful, prompt)]
    try:
        send_welcome.start(99).result(60)
    except Account.DoesNotExist:
        welcomed = Account.objects.filter(welcomed_at__isnull=False).count()
        print(json.dumps({"reminded": reminded, "welcomed": welcomed}))
"""


def test_the_django_app_starts_work_only_for_rows_that_are_committed(shell):
    copy_example(shell, "django-signup")
    with (shell.folder / "mysite/settings.py").open("a") as settings:
        settings.write("REMINDER_SECONDS = 0.05\n")
    shell.run("python", "manage.py", "migrate", "--run-syncdb")
    shell.worker("--app", "mysite.worker:app")

    assert run_python(shell, SIGN_UPS) == {"reminded": [True, False], "welcomed": 2}
    emails = "".join(path.read_text() for path in (shell.folder / "outbox").iterdir())
    assert (emails.count("Subject: Welcome"), emails.count("Subject: Reminder")) == (2, 1)
    assert "rolled-back" not in emails


def test_the_django_app_passes_its_own_test(shell):
    copy_example(shell, "django-signup")
    with (shell.folder / "mysite/settings.py").open("a") as settings:
        # Django never closes a database that is in memory, which would hide a closed connection.
        settings.write('DATABASES["default"]["TEST"] = {"NAME": BASE_DIR / "test.sqlite3"}\n')
    assert "Ran 1 test" in shell.run("python", "manage.py", "test").stderr


def test_the_album_has_every_picture_that_can_be_read(shell):
    copy_example(shell, "thumbnails")
    photos = shell.folder / "my photos"
    photos.mkdir()
    colours = [(50 * number, 0, 255) for number in range(5)]
    for number, colour in enumerate(colours):
        Image.new("RGB", (300, 200), colour).save(photos / f"{number}.png")
    (photos / "notes.txt").write_text("This is no picture.")
    (photos / "torn.png").write_bytes((photos / "0.png").read_bytes()[:100])
    shell.worker("--app", "jobs:app", "--concurrency", "2")

    done = shell.stele("execution", "submit", "-f", "pictures.make_album", '["my photos", "album"]')
    unreadable = ["my photos/notes.txt", "my photos/torn.png"]
    assert json.loads(done.stdout) == {"ok": {"sheet": "album/sheet.png", "unreadable": unreadable}}
    with Image.open(shell.folder / "album/sheet.png") as sheet:
        corners = [(0, 0), (128, 0), (256, 0), (384, 0), (0, 128)]
        assert [sheet.getpixel(corner) for corner in corners] == colours


def test_the_subscription_passes_its_own_tests(shell):
    copy_example(shell, "subscription")
    assert "2 passed" in shell.run("pytest").stdout
