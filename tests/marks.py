import pytest

also_on_device = pytest.mark.parametrize("gpu", ["emulator", "device"], indirect=True)
