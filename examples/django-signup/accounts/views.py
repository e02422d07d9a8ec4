"""The sign-up form's handler."""

from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_POST

from accounts.jobs import onboard
from accounts.models import Account


@require_POST
@transaction.atomic
def sign_up(request: HttpRequest) -> JsonResponse:
    account = Account(email=request.POST.get("email", ""))
    try:
        account.full_clean(exclude=["welcomed_at"])
    except ValidationError as error:
        return JsonResponse(error.message_dict, status=400)
    account.save()
    # A worker could otherwise look for the row before it is committed, or after a rollback.
    job = onboard.options(id=f"onboard-{account.pk}")
    transaction.on_commit(lambda: job.start(account.pk))
    return JsonResponse({"id": account.pk}, status=201)
