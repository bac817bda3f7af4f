from pathlib import Path

import pytest

from constrain import Vocabulary
from tests.vocabularies import real_vocabulary

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def byte_vocabulary():
    """Token i writes byte i, and 256 ends."""
    return Vocabulary([bytes([byte]) for byte in range(256)] + [None], eos_token_ids=[256])


@pytest.fixture(scope="session")
def llama3():
    return real_vocabulary("llama3")


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the outside test data are not in ../shared/data")
    return SHARED_DATA
