"""What a worker imports, as `wsgi.py` is what a web server imports.

python manage.py migrate --run-syncdb
python -m workers --app mysite.worker:app
"""

import os

import django
from django.utils.module_loading import autodiscover_modules

from mysite.jobs import app

__all__ = ["app"]

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "mysite.settings")
django.setup()
autodiscover_modules("jobs")
