"""The accounts' tables."""

from django.db import models


class Account(models.Model):
    """Someone who has signed up."""

    email = models.EmailField(unique=True)
    welcomed_at = models.DateTimeField(null=True)
    confirmed = models.BooleanField(default=False)
