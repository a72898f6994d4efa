import pytest

from tests import backends

pytest.importorskip("torch")


@pytest.fixture(params=["torch", "torch-cuda"])
def tensors(request):
    with backends.using(request.param) as chosen:
        yield chosen
