import platform

import pytest

from mqcli.video.decoder import DECODERS


@pytest.fixture(params=DECODERS)
def decoder_name(request):
    if request.param == "decord" and platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip("decord has wheels for x86 only")
    return request.param
