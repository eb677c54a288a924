"""scikit-learn pipelines, converted by skl2onnx, give on Gimbal what they give on ONNX Runtime."""

import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn import ensemble, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from support import LEVELS, assert_same, run, run_ort

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
RNG = np.random.default_rng(0)
NUMBERS = RNG.normal(size=(200, 6)).astype(np.float32)
AMOUNTS = NUMBERS @ RNG.normal(size=6)
CLASSES = np.digitize(AMOUNTS, [-0.7, 0.7])
NAMES = np.array(["low", "middle", "high"])[CLASSES]
HOLES = np.where(RNG.random(NUMBERS.shape) < 0.1, np.nan, NUMBERS)
MIXED = np.hstack([NUMBERS, RNG.integers(4, size=(200, 2)).astype(np.float32)])
WORDS = ["Red", "green", "blue", "sky", "the", "Sea", "of", "wind", "sail", "a"]
TEXTS = np.array(
    [" ".join(RNG.choice(WORDS[kind : kind + 8], 7)) + "." for kind in CLASSES], object
)

COLUMNS = [
    ("numbers", preprocessing.RobustScaler(), [0, 1, 2]),
    ("signs", preprocessing.Binarizer(), [3, 4, 5]),
    ("categories", preprocessing.OneHotEncoder(sparse_output=False), [6, 7]),
]
PIPELINES = {
    "random forest": (
        [SimpleImputer(), ensemble.RandomForestClassifier(15, max_depth=6, random_state=0)],
        HOLES,
        NAMES,
    ),
    "binary boosting": (
        [
            preprocessing.StandardScaler(),
            ensemble.GradientBoostingClassifier(n_estimators=20, random_state=0),
        ],
        NUMBERS,
        CLASSES // 2,
    ),
    "extra trees": (
        [preprocessing.MinMaxScaler(), ensemble.ExtraTreesRegressor(9, random_state=0)],
        NUMBERS,
        AMOUNTS,
    ),
    "support vectors": ([PCA(4), SVC(probability=True, random_state=0)], NUMBERS, CLASSES),
    "mixed columns": ([ColumnTransformer(COLUMNS), Ridge()], MIXED, AMOUNTS),
    "neighbours": ([preprocessing.Normalizer(), KNeighborsClassifier(3)], NUMBERS, NAMES),
    "text": ([TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression()], TEXTS, NAMES),
}


def as_arrays(outputs):
    """ZipMap's rows become their keys and their values."""
    for output in outputs:
        if isinstance(output, list):
            yield np.array([list(row) for row in output], object)
            yield np.array([list(row.values()) for row in output])
        else:
            yield output


@pytest.mark.parametrize("name", PIPELINES)
def test_pipeline(name):
    steps, x, y = PIPELINES[name]
    pipeline = make_pipeline(*steps).fit(x[:150], y[:150])
    # ONNX Runtime needs the locale that a model names to be installed.
    options = {TfidfVectorizer: {"locale": "C.UTF-8"}} if name == "text" else None
    model = to_onnx(pipeline, x[:1], options=options)
    for rows in (x[150:], x[:1]):
        want = list(as_arrays(run_ort(model, {"X": rows})))
        for level in LEVELS[::3]:
            assert_same(list(as_arrays(run(model, {"X": rows}, level, threads=2))), want)


def test_a_forest_of_two_classes_gives_scikit_learns_probabilities():
    """ONNX Runtime 1.26 gives -p for the first class in place of 1 - p."""
    forest = ensemble.RandomForestClassifier(9, random_state=0).fit(
        NUMBERS[:150], CLASSES[:150] // 2
    )
    model, x = to_onnx(forest, NUMBERS[:1], options={"zipmap": False}), NUMBERS[150:]
    assert_same(run(model, {"X": x}), [forest.predict(x), np.float32(forest.predict_proba(x))])
