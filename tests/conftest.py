"""Command-line options for the backends and the device, and the test selection that follows."""

import dataclasses
import importlib
import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from arraymetrics._array import numpy_views
from arraymetrics._array.tuning import TUNINGS
from tests.backends import BACKENDS, FAMILIES, Backend

TESTS_DIRECTORY = Path(__file__).parent
# A directory listed here is collected only if all of its backend families are selected.
REQUIRED_FAMILIES = {
    "torch": {"torch"},
    "jax": {"jax"},
    "frameworks": {"torch", "jax"},
    "benchmarks": set(),
}
# It configures JAX for CUDA, so it runs in a separate process, with `--confcutdir`.
GPU_COMPILE_DIRECTORY = TESTS_DIRECTORY / "gpu_compile"
JAX_CPU_DEVICE_COUNT = 8
MARKERS = (
    "browser: selected only with --chromium",
    "cuda: selected only with --device cuda",
    "mock_device: selected only with --mock-device cuda",
    "no_mock_device: deselected by --mock-device, which lacks a feature that the test needs",
    "views: selected only on a CPU, and without --no-views",
    "slow_on_jax: deselected on JAX by --quick",
    "cross_section: on JAX, runs by default and with its lowest supported version",
    "backends(*names): the backends that the test runs on (default: all)",
    "interfaces(*names): the interfaces that a detection test runs on",
)


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        action="append",
        choices=list(FAMILIES),
        help="array library to test; may be repeated (default: numpy; on CUDA, torch and jax)",
    )
    parser.addoption("--device", default="cpu", choices=["cpu", "cuda"])
    parser.addoption("--mock-device", choices=["cuda", "mps"], help="mock this device on the CPU")
    parser.addoption("--no-views", action="store_true", help="never view CPU arrays as NumPy")
    parser.addoption("--quick", action="store_true", help="deselect JAX's slow tests and x64")
    parser.addoption("--no-strict", action="store_true", help="deselect array-api-strict")
    parser.addoption("--chromium", action="store_true", help="run the tests in Chromium too")
    parser.addoption("--benchmarks", action="store_true", help="run the benchmarks too")
    parser.addoption("--smoke", action="store_true", help="give the benchmarks small inputs")


def _get_selected_families(config):
    is_cuda = config.getoption("--device") == "cuda"
    return config.getoption("--backend") or (["torch", "jax"] if is_cuda else ["numpy"])


def pytest_configure(config):
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)
    if config.getoption("--benchmarks"):
        config.addinivalue_line("python_files", "run_as_test.py")
    # If a requested backend or device is missing, the run fails instead of skipping its tests.
    device = config.getoption("--device")
    for family in _get_selected_families(config):
        library = importlib.import_module("array_api_strict" if family == "numpy" else family)
        if family == "jax":
            _configure_jax(library, device)
        elif family == "torch":
            _configure_torch(library, device)
    if config.getoption("--no-views"):
        _disable_views(config)
    if device_type := config.getoption("--mock-device"):
        _install_mock_device(config, device_type)


def _disable_views(config):
    """Return, for all arrays, the result for those that NumPy cannot view."""
    numpy_views._try_view_tree = lambda tree: None
    if "jax" in _get_selected_families(config):
        importlib.import_module("arraymetrics._array.jax_views").try_view_tree = lambda *_: None


def _install_mock_device(config, device_type):
    if "jax" in _get_selected_families(config):
        importlib.import_module("tests.mock_device.jax_device").install_device()
    if "torch" in _get_selected_families(config):
        torch_device = importlib.import_module("tests.mock_device.torch_device")
        stack = ExitStack()
        stack.enter_context(torch_device.install_device(device_type))
        config.add_cleanup(stack.close)
        config.option.device = torch_device.NAME


def _configure_torch(torch, device):
    torch.set_num_threads(1)  # on a loaded machine, more threads only add contention
    if device == "cuda" and not torch.cuda.is_available():
        raise pytest.UsageError("--device cuda: torch finds no CUDA device")


def _configure_jax(jax, device):
    # torch and the benchmark processes need memory on the same GPU.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax.config.update("jax_num_cpu_devices", JAX_CPU_DEVICE_COUNT)
    if device == "cpu":
        jax.config.update("jax_platforms", "cpu")
        return
    try:
        jax.devices("cuda")
    except RuntimeError as error:
        raise pytest.UsageError(f"--device cuda: JAX finds no CUDA device ({error})") from error


def pytest_ignore_collect(collection_path, config):
    # None, unlike False, lets other hooks such as `--ignore` decide.
    if collection_path == GPU_COMPILE_DIRECTORY:
        return True
    if collection_path.parent != TESTS_DIRECTORY:
        return None
    required_families = REQUIRED_FAMILIES.get(collection_path.name, set())
    return None if required_families <= set(_get_selected_families(config)) else True


def pytest_generate_tests(metafunc):
    # detection/conftest.py parametrizes `backend` and `interface` together.
    if "backend" in metafunc.fixturenames and "interface" not in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("backends")
        # Tests in torch/ and jax/ run only on the backends of that family.
        default_backends = FAMILIES.get(_get_top_directory(metafunc.definition), BACKENDS)
        metafunc.parametrize("backend", marker.args if marker else default_backends, indirect=True)


def _get_top_directory(item):
    return item.path.relative_to(TESTS_DIRECTORY).parts[0]


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not _is_selected(item, config)])
    items[:] = [item for item in items if _is_selected(item, config)]


def _is_selected(item, config):
    """Return whether the test's markers and backend match the command-line options."""
    if item.get_closest_marker("browser") and not config.getoption("--chromium"):
        return False
    if item.get_closest_marker("cuda") and config.getoption("--device") != "cuda":
        return False
    if item.get_closest_marker("mock_device") and config.getoption("--mock-device") != "cuda":
        return False
    if item.get_closest_marker("no_mock_device") and config.getoption("--mock-device"):
        return False
    has_views = config.getoption("--device") == "cpu" and not config.getoption("--no-views")
    if item.get_closest_marker("views") and not has_views:
        return False
    directory = _get_top_directory(item)
    backend_name = item.callspec.params["backend"] if "backend" in item.fixturenames else None
    is_slow = item.get_closest_marker("slow_on_jax") and "jax" in (backend_name, directory)
    if config.getoption("--quick") and (is_slow or backend_name == "jax64"):
        return False
    if config.getoption("--no-strict") and backend_name in ("strict", "strict32"):
        return False
    if backend_name:
        return Backend(backend_name).family in _get_selected_families(config)
    # Any other test without a backend runs once, with the NumPy family.
    return directory in REQUIRED_FAMILIES or "numpy" in _get_selected_families(config)


@pytest.fixture
def backend(request):
    """The `Backend` that the test is parametrized with."""
    is_mps = request.config.getoption("--mock-device") == "mps"
    selected_backend = Backend(request.param, request.config.getoption("--device"), is_mps)
    with selected_backend.activate():
        yield selected_backend


@pytest.fixture
def tuning(monkeypatch):
    """A function that overrides entries of the tuning table on all platforms, for one test."""

    def override_tuning(**entries):
        for platform, defaults in TUNINGS.items():
            monkeypatch.setitem(TUNINGS, platform, dataclasses.replace(defaults, **entries))

    return override_tuning


@pytest.fixture(scope="session")
def device(pytestconfig):
    """The torch name of the device that `--device` or `--mock-device` selects."""
    return pytestconfig.getoption("--device")


@pytest.fixture(scope="session")
def data():
    """The directory of public evaluation data."""
    if not os.environ.get("ARRAYMETRICS_DATA"):
        pytest.skip("ARRAYMETRICS_DATA is not set to the directory of public evaluation data")
    return Path(os.environ["ARRAYMETRICS_DATA"])
