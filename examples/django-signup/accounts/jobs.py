"""Welcomes a new account, and reminds it later if it has not confirmed its address."""

import asyncio

from django.conf import settings
from django.core.mail import send_mail
from django.utils import timezone
from mysite.jobs import app

from accounts.models import Account


@app.activity(raises=[Account.DoesNotExist])
def send_welcome(account_id: int) -> None:
    account = Account.objects.get(pk=account_id)
    send_mail("Welcome", "Please confirm your address.", None, [account.email])
    account.welcomed_at = timezone.now()
    account.save(update_fields=["welcomed_at"])


@app.activity
def send_reminder(account_id: int) -> bool:
    account = Account.objects.filter(pk=account_id, confirmed=False).first()
    if account:
        send_mail("Reminder", "Your address is not confirmed yet.", None, [account.email])
    return account is not None


@app.workflow
async def onboard(account_id: int) -> bool:
    """Return whether the account needed a reminder."""
    await send_welcome(account_id)
    await asyncio.sleep(settings.REMINDER_SECONDS)
    return await send_reminder(account_id)
