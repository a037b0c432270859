import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of real models and photos, which a plain clone doesn't have."""
    if not (SHARED / "models").is_dir():
        missing = pytest.fail if os.environ.get("CI") else pytest.skip
        missing("needs the models and photos in ../shared")
    return SHARED
