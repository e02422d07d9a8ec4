import pytest

from tests.test_fuzz.fuzzer import Fuzzer


@pytest.fixture
def fuzz(request):
    return Fuzzer(request.node.name)
