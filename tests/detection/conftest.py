"""The `interface` fixture: the function or the metric class of the backend under test."""

import pytest

from tests.detection.interfaces import DEFAULT_INTERFACES, INTERFACES


def pytest_generate_tests(metafunc):
    if "interface" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("interfaces")
        backend_and_interface_names = [
            name.split() for name in (marker.args if marker else DEFAULT_INTERFACES)
        ]
        metafunc.parametrize(("backend", "interface"), backend_and_interface_names, indirect=True)


@pytest.fixture
def interface(request, backend):
    return INTERFACES["function" if request.param == "function" else backend.family](backend)
