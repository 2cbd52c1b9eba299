"""The project's checks. CONTRIBUTING.md describes each session.

`nox` runs the default sessions, and `nox -t slow` the slow ones. Arguments after `--` go to pytest.
"""

import os
import shutil
import sys
import uuid
from pathlib import Path

import nox

nox.needs_version = ">=2026.12.24"
nox.options.reuse_venv = "yes"
nox.options.default_venv_backend = "uv|virtualenv"  # uv hard-links torch instead of copying it
nox.options.error_on_missing_interpreters = True
# Sessions start in the order of this file, so each group lists its longest sessions first.
nox.options.allow_parallel = True
nox.options.parallel = "auto"

ROOT = Path(__file__).parent
PYPROJECT = nox.project.load_toml(ROOT / "pyproject.toml")
# Has one subdirectory per session, with its coverage data and its records of selected tests.
RESULTS_DIRECTORY = ROOT / ".nox" / "results"

MIN_PYTHON, MIN_JAX_PYTHON, MAX_PYTHON = "3.10", "3.11", "3.15"
# Keras needs h5py, and the benchmarks ultrafast-pycocotools. Neither has a wheel for `MAX_PYTHON`.
TOOLS_PYTHON = (ROOT / ".python-version").read_text().strip()
DEFAULT_PYTHON = os.environ.get("ARRAYMETRICS_PYTHON") or "{}.{}".format(*sys.version_info)
# Where JAX cannot be installed, the sessions that need it are not defaults, and fail if requested.
SUPPORTS_JAX = DEFAULT_PYTHON != MIN_PYTHON

ALL_EXTRAS = ".[torch,jax,files,plot]"
TORCH_AND_JAX = ["--backend=torch", "--backend=jax"]
# On a CPU, JAX's `compute` normally scores NumPy views. This runs what an accelerator compiles.
COMPILED_JAX = ["--backend=jax", "--no-views"]
JAX_VIEWS_TESTS = "tests/jax/test_views.py"
# Nearly halves JAX's compile time. `EXACTNESS_TESTS` and `KERNEL_TESTS` run without it.
QUICK_COMPILE_ENV = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1", "JAX_TRACEBACK_IN_LOCATIONS_LIMIT": "0"}
# Many tests compile equal programs, which JAX's persistent cache then compiles only once.
COMPILE_CACHE_ENV = {
    "JAX_COMPILATION_CACHE_DIR": str(ROOT / ".nox" / "jax-cache"),
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.05",
}
CACHED_COMPILE_ENV = QUICK_COMPILE_ENV | COMPILE_CACHE_ENV
# Optimization changes how floats round and whether loops copy their arrays, which these test.
KERNEL_TESTS = ["tests/array", "tests/detection"]
EXACTNESS_TESTS = [
    f"tests/detection/test_{name}.py::test_box_results_match_known_values"
    for name in ("cases", "real_data")
]
# These need torchvision, which does not import with every build of torch.
PARITY_TESTS = ["tests/torch/test_parity.py", "tests/torch/test_patched_pycocotools.py"]
FRAMEWORK_TESTS = "tests/frameworks"
# CPU tensors are normally computed as NumPy views. These tests also run on torch's own operations.
QUICK_NO_VIEWS_TESTS = ["tests/detection/test_cases.py", "tests/text/test_decoding.py"]
NO_VIEWS_TESTS = [
    "tests/semantic",
    "tests/detection",
    "tests/protocols",
    "tests/spotting",
    "tests/text",
]
MOCK_DEVICE_TESTS = [
    "tests/mock_device",
    "tests/array",
    "tests/detection/test_cases.py",
    "tests/text/test_edit_distance.py",
]

# Without this, nox finds only the pyenv versions that are active.
for directory in Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob("versions/*/bin"):
    os.environ["PATH"] += f"{os.pathsep}{directory}"


def list_dependencies(*group_names):
    """List the requirements of these dependency groups."""
    return nox.project.dependency_groups(PYPROJECT, *group_names)


def pin_lower_bounds(*extras):
    """List the requirements of the package and of `extras`, each pinned to its lower bound."""
    project = PYPROJECT["project"]
    optional = [name for extra in extras for name in project["optional-dependencies"][extra]]
    requirements = [*project["dependencies"], *optional]
    return [requirement.replace(">=", "==") for requirement in requirements if ">=" in requirement]


def ignore_paths(*paths):
    """Return the pytest options that exclude `paths`."""
    return [f"--ignore={path}" for path in paths]


def install_packages(session, *requirements):
    """Install without byte-compiling: most modules are never imported, and the rest get cached."""
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    options = [] if session.venv_backend == "uv" else ["--no-compile"]
    session.install(*options, *requirements)


def prepare_tests(session, project, *requirements, groups=("test",)):
    """Install `project` as editable with the test tools, and delete the session's old results."""
    install_packages(session, "-e", project, *requirements, *list_dependencies(*groups))
    shutil.rmtree(RESULTS_DIRECTORY / session.name, ignore_errors=True)


def run_pytest(session, *arguments, env=None):
    """Run pytest, and record its coverage and its selected tests for the `audit` session."""
    if session.posargs:  # a partial run is not recorded
        session.run("pytest", *arguments, *session.posargs, env=env)
        return
    output_directory = RESULTS_DIRECTORY / session.name
    output_directory.mkdir(parents=True, exist_ok=True)
    record_path = output_directory / f"{uuid.uuid4().hex}.json"
    # Before Python 3.12 there is no `sys.monitoring`, and coverage would need the slow tracer.
    has_monitoring = session.python not in ("3.10", "3.11")
    session.run(
        *("coverage", "run") if has_monitoring else ("python",),
        *("-m", "pytest", "-p", "tests.selection", f"--record-selection={record_path}"),
        *arguments,
        env={"COVERAGE_FILE": str(output_directory / ".coverage"), **(env or {})},
    )


# The default sessions.


@nox.session(name="numpy", python=DEFAULT_PYTHON)
def run_numpy_tests(session):
    """Test on NumPy, with neither torch nor JAX installed."""
    prepare_tests(session, ".[files,plot]")
    run_pytest(session, "--backend=numpy", "--no-strict")


@nox.session(name="torch", python=DEFAULT_PYTHON)
def run_torch_tests(session):
    """Test on torch without JAX."""
    prepare_tests(session, ".[torch,files,plot]")
    run_pytest(session, "--backend=torch", *ignore_paths(*PARITY_TESTS))
    if not session.posargs:
        run_pytest(session, "--backend=torch", "--no-views", *QUICK_NO_VIEWS_TESTS)


@nox.session(name="types", python=DEFAULT_PYTHON, default=SUPPORTS_JAX)
def check_types(session):
    """Run mypy on the source and on a sample user program."""
    install_packages(session, "-e", ALL_EXTRAS, "mypy")
    session.run("mypy")


@nox.session(name="jax", python=DEFAULT_PYTHON, default=SUPPORTS_JAX)
def run_jax_tests(session):
    """Run the `cross_section` tests on JAX without torch. `jax_full` runs all of them."""
    prepare_tests(session, ".[jax,files,plot]")
    selection = [] if session.posargs else ["-m", "cross_section"]
    run_pytest(session, *COMPILED_JAX, "--quick", *selection, env=CACHED_COMPILE_ENV)
    if not session.posargs:
        run_pytest(session, *COMPILED_JAX, *EXACTNESS_TESTS)
        run_pytest(session, "--backend=jax", JAX_VIEWS_TESTS, env=CACHED_COMPILE_ENV)


@nox.session(name="package", python=DEFAULT_PYTHON, reuse_venv=False, venv_backend="venv")
def check_package(session):
    """Install the wheel, then the last commit by git URL, and use each outside the checkout."""
    temporary_directory = Path(session.create_tmp()).resolve()
    dist_directory = temporary_directory / "dist"
    shutil.rmtree(dist_directory, ignore_errors=True)
    install_packages(session, "build")
    session.run("python", "-m", "build", "--outdir", str(dist_directory), silent=True)
    example_path = shutil.copy(ROOT / "docs" / "examples" / "quickstart.py", temporary_directory)
    assert_typed = (
        "import importlib.resources as r; assert (r.files('arraymetrics') / 'py.typed').is_file()"
    )
    print_subcommand_help = (
        "import subprocess; from arraymetrics.cli import COMMANDS; "
        "[subprocess.check_call(['arraymetrics', name, '--help']) for name in COMMANDS]"
    )
    for source in (str(next(dist_directory.glob("*.whl"))), f"git+{ROOT.as_uri()}"):
        install_packages(session, source)
        with session.chdir(temporary_directory):
            session.run("python", "-I", example_path)
            session.run("python", "-I", "-c", assert_typed)
            session.run("arraymetrics", "--help", silent=True)
            session.run("python", "-I", "-c", print_subcommand_help, silent=True)
        session.run("python", "-m", "pip", "uninstall", "--yes", "arraymetrics", silent=True)


@nox.session(name="docs")
def build_docs(session):
    """Build the manual into site/, and fail on any warning."""
    install_packages(session, *list_dependencies("docs"))
    session.run("zensical", "build", "--clean", "--strict")


@nox.session(name="lint")
def run_linters(session):
    """Run ruff on all code, and check the layers of imports."""
    install_packages(session, *list_dependencies("lint"))
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports", "--no-cache")


# The slow sessions.


@nox.session(name="jax_full", python=MAX_PYTHON, default=False, tags=["slow"])
@nox.parametrize("part", ["kernels", "others"], ids=["kernels", "others"])
def run_all_jax_tests(session, part):
    """Run every test on JAX, with and without x64. The kernels get the compiler's optimizations."""
    prepare_tests(session, ".[jax,files,plot]")
    if part == "kernels":
        run_pytest(session, *COMPILED_JAX, *KERNEL_TESTS, env=COMPILE_CACHE_ENV)
    else:
        run_pytest(session, *COMPILED_JAX, *ignore_paths(*KERNEL_TESTS), env=CACHED_COMPILE_ENV)


@nox.session(name="lowest", python=MIN_PYTHON, default=False, tags=["slow"])
def run_lower_bound_tests(session):
    """Test on NumPy and torch, with Python and every dependency at its lower bound."""
    prepare_tests(session, ".", *pin_lower_bounds("torch", "coco", "files", "graphemes", "plot"))
    # array-api-strict has no lower bound, and the session `strict` runs its variants of the tests.
    options = ["--backend=numpy", "--backend=torch", "--no-strict"]
    run_pytest(session, *options, *ignore_paths(*PARITY_TESTS))


@nox.session(name="gpu_compile", python=MAX_PYTHON, default=False, tags=["slow"])
def compile_for_gpu(session):
    """Compile every JAX metric for an H100 without a GPU, and check the kernel budgets."""
    prepare_tests(session, ".", "jax[cuda13]", groups=("runner",))
    # The main conftest would restrict JAX to the CPU. Kernel counts need the optimizations.
    optimized_env = dict.fromkeys(QUICK_COMPILE_ENV)
    run_pytest(session, "--confcutdir=tests/gpu_compile", "tests/gpu_compile", env=optimized_env)


@nox.session(name="mock_devices", python=MAX_PYTHON, default=False, tags=["slow"])
def run_mock_device_tests(session):
    """Test the code paths for accelerators on mock devices: results, launches, synchronizations."""
    prepare_tests(session, ALL_EXTRAS)
    cuda_options = [*TORCH_AND_JAX, "--mock-device=cuda", "--quick"]
    mps_options = ["--backend=torch", "--mock-device=mps"]
    for options in (cuda_options, mps_options):
        paths = [] if session.posargs else MOCK_DEVICE_TESTS
        run_pytest(session, *options, *paths, env=CACHED_COMPILE_ENV)
    if session.posargs:
        return
    other_paths = ignore_paths(*MOCK_DEVICE_TESTS, *PARITY_TESTS, FRAMEWORK_TESTS)
    run_pytest(session, *cuda_options, "-m", "mock_device", *other_paths, env=QUICK_COMPILE_ENV)
    smoke_test_options = ["--device=cpu", "--short", "--case=OCR accuracy"]
    session.run("python", "-m", "tests.accelerator", *smoke_test_options, env=QUICK_COMPILE_ENV)


@nox.session(name="examples", python=TOOLS_PYTHON, default=False, tags=["slow"])
def run_examples(session):
    """Test with Lightning, Flax, Orbax, clu and Keras, and run every example in the manual."""
    prepare_tests(session, ALL_EXTRAS, groups=("test", "frameworks"))
    # It and its dependency tokenizers are references, which a reused environment must update.
    install_packages(session, "--upgrade", "transformers")
    session.run("python", "-m", "tests.references")
    # test_package.py can detect an eager import of an extra only if the extra is installed.
    paths = [FRAMEWORK_TESTS, "tests/test_package.py"]
    run_pytest(session, "--backend=numpy", *TORCH_AND_JAX, *paths, env=CACHED_COMPILE_ENV)


@nox.session(name="lowest_jax", python=MIN_JAX_PYTHON, default=False, tags=["slow"])
def run_jax_lower_bound_tests(session):
    """Run the `cross_section` tests on JAX, with every dependency at its lower bound."""
    extras = "jax", "coco", "files", "graphemes", "normalizers", "plot"
    prepare_tests(session, ".", *pin_lower_bounds(*extras))
    run_pytest(session, "--backend=jax", "--quick", "-m", "cross_section", env=CACHED_COMPILE_ENV)


@nox.session(name="strict", python=MAX_PYTHON, default=False, tags=["slow"])
def run_strict_tests(session):
    """Test on array-api-strict, which allows only what the standard specifies."""
    prepare_tests(session, ".[files,plot]")
    run_pytest(session, "--backend=numpy", "-k", "strict")


@nox.session(name="parity", python=MAX_PYTHON, default=False, tags=["slow"], reuse_venv=False)
def run_parity_tests(session):
    """Compare with the references' latest releases, and test every metric without NumPy views.

    The environment is new for each run, so pycocotools, jiwer and shapely are the latest too.
    """
    prepare_tests(session, ".[torch,files,plot]", "torchvision", "faster-coco-eval")
    run_pytest(session, "--backend=torch", *PARITY_TESTS)
    if not session.posargs:
        paths = [*NO_VIEWS_TESTS, *ignore_paths(*QUICK_NO_VIEWS_TESTS)]
        run_pytest(session, "--backend=torch", "--no-views", *paths)
        install_packages(session, "--no-deps", "lvis")
        session.run("python", "-m", "tests.protocols.check_lvis")
        session.run("python", "-m", "tests.references")


@nox.session(name="browser", python=TOOLS_PYTHON, default=False, tags=["slow"])
def run_browser_tests(session):
    """Click through the HTML page in the Chromium on PATH."""
    prepare_tests(session, ".[files,plot]", groups=("test", "browser"))
    run_pytest(session, "--chromium", "-m", "browser", "tests/report")


# The sessions that run only on request.


@nox.session(name="audit", default=False, allow_parallel=False)
def audit_results(session):
    """Report the coverage of the default and slow sessions, and fail if they missed a test."""
    install_packages(session, "coverage")
    session.env["COVERAGE_FILE"] = str(RESULTS_DIRECTORY / ".coverage")
    session_directories = [str(path) for path in RESULTS_DIRECTORY.glob("*") if path.is_dir()]
    session.run("coverage", "combine", "--quiet", "--keep", *session_directories)
    session.run("coverage", "report")
    session.run("python", "-m", "tests.selection", str(RESULTS_DIRECTORY))


@nox.session(name="workflows", default=False, venv_backend="micromamba")
def lint_workflows(session):
    """Check the GitHub workflows with actionlint, from conda-forge."""
    session.conda_install("actionlint", channel="conda-forge")
    session.run("actionlint")


@nox.session(name="jax_optimized", python=MAX_PYTHON, default=False)
def run_optimized_jax_tests(session):
    """Run with the compiler's optimizations the JAX tests that `jax_full` runs without them."""
    install_packages(session, "-e", ".[jax,files,plot]", *list_dependencies("test"))
    session.run("pytest", "--backend=jax", *ignore_paths(*KERNEL_TESTS), *session.posargs)


@nox.session(name="cuda", python=TOOLS_PYTHON, default=False, allow_parallel=False)
def run_cuda_tests(session):
    """Test torch and JAX on an NVIDIA GPU, including the tests marked `cuda`."""
    install_packages(session, "-e", ALL_EXTRAS, "jax[cuda13]", *list_dependencies("test"))
    paths = ignore_paths(*PARITY_TESTS, FRAMEWORK_TESTS)
    session.run("pytest", "--device=cuda", *paths, *session.posargs)


@nox.session(name="bench_smoke", python=TOOLS_PYTHON, default=False)
def run_benchmark_tests(session):
    """Run every benchmark suite on small inputs, and compare results with the other evaluators."""
    install_packages(session, "-e", ALL_EXTRAS, *list_dependencies("test", "peers"))
    arguments = ["--smoke", "tests/benchmarks/run_as_test.py", *session.posargs]
    session.run("pytest", *arguments, env=QUICK_COMPILE_ENV)


@nox.session(name="bench", python=TOOLS_PYTHON, default=False, allow_parallel=False)
def run_benchmarks(session):
    """Time every interface and the other evaluators in one run."""
    session.install("-e", ALL_EXTRAS, *list_dependencies("test", "peers"))
    session.run("python", "-m", "tests.benchmarks", *session.posargs)
