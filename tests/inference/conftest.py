import pytest

from repsnet.data.dataset import Dataset
from repsnet.inference.predictor import Predictor


@pytest.fixture(scope="session")
def model(debug_run):
    return Predictor.load(debug_run)


@pytest.fixture(scope="session")
def data(phantom_dataset):
    return Dataset(phantom_dataset)


@pytest.fixture(scope="session")
def pictures(data):
    return [data.image(case.study.images[0].sha256) for case in data.cases("test")]


@pytest.fixture(scope="session")
def composer(composer_run):
    return Predictor.load(composer_run)
