import pytest

from tests.runtimes import builds


@pytest.fixture(scope="session")
def cpp():
    """The folder of the C++ build."""
    return builds.build_cpp()


@pytest.fixture(scope="session")
def tool(cpp):
    """Runs the maptools-runtime command."""
    return lambda *words, **options: builds.call(
        cpp / "library/maptools-runtime", *words, **options
    )


@pytest.fixture(scope="session")
def typescript():
    """The folder of the built package."""
    return builds.build_typescript()
