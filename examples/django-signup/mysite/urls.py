"""The site's routes."""

from accounts import views
from django.urls import path

urlpatterns = [path("signup", views.sign_up)]
