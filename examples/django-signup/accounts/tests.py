"""Run with `python manage.py test`. The three days take a moment, and need no worker."""

from django.core import mail
from django.test import TestCase
from mysite.jobs import app

from stele.testing import Engine


class OnboardingTest(TestCase):
    def test_an_account_that_is_not_confirmed_is_reminded(self) -> None:
        with Engine(app) as engine:
            with self.captureOnCommitCallbacks(execute=True):
                self.client.post("/signup", {"email": "ada@example.com"})
            engine.advance(days=2)
            self.assertEqual([message.subject for message in mail.outbox], ["Welcome"])
            engine.advance(days=2)
            self.assertEqual([message.subject for message in mail.outbox], ["Welcome", "Reminder"])
