"""Statistics of trained models, and what the pictures of them hold."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

from rbm import DBN, MSRRBM, RBM, CaRBM, DBNClassifier, plots
from rbm.inspection import activity, top_words
from tests.rbm.machines import DIGITS, FEW, LABELS


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def network():
    return DBN([MSRRBM(5, n_iter=3), CaRBM(7, k=2, n_iter=2)], random_state=0).fit(FEW)


def test_activity_sums_the_features(network):
    result, features = activity(network, DIGITS), network.transform(DIGITS)
    assert_allclose(result.population, features.sum(axis=1))
    assert_allclose(result.lifetime, features.mean(axis=0))
    assert "of 7 units on" in repr(result)


def test_topics_are_drawn_as_plain_text():
    model = RBM.from_parameters([[1, 4, -5], [2, 0, 1]], [0, 0], [0, 0, 0])
    ax = plots.plot_topics(model, ["$a", r"$\nope$", "c"], n_words=2, topics=[0])
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.texts] == ["Topic 0", r"$\nope$", "$a"]
    assert_allclose([bar.get_width() for bar in ax.patches], [0.9, 0.225])


def test_samples_are_drawn_under_the_data_and_its_reconstruction():
    model = RBM(16, persistent=True, n_iter=5, random_state=0).fit(FEW)
    options = {"n_steps": 20, "random_state": 0}
    picture = plots.plot_samples(model, FEW, (8, 8), n_images=3, **options).images[0].get_array()
    rows = FEW, model.inverse_transform(model.transform(FEW)), model.sample(3, **options)
    for i, images in enumerate(rows):
        assert_allclose(picture[9 * i : 9 * i + 8, 9:17].ravel(), images[1])


def test_top_words_take_any_vocabulary():
    X = pd.DataFrame(FEW[:, 20:23], columns=["a", "b", "c"])
    model = RBM(1, n_iter=0).fit(X)
    model.components_ = np.array([[0.5, -3, 2]])
    assert top_words(model) == [["c", "a", "b"]]
    assert top_words(model, {"z": 2, "x": 0, "y": 1}, 2) == [["z", "x"]]
    with pytest.raises(ValueError, match="one for each of the 3 features"):
        top_words(model, ["a"])
    with pytest.raises(ValueError, match="pass vocabulary="):
        top_words(model.fit(FEW))


def test_filters_lie_in_rows_with_their_masks_on_top(network):
    layer = network.layers_[0]
    weights, shade = (
        i.get_array() for i in plots.plot_filters(network, (8, 8), units=[4, 0, 2]).images
    )
    third = layer.components_[2].reshape(8, 8)
    assert_allclose(weights[9:, :8], third / np.abs(third).max())
    assert_array_equal(shade[9:, :8, 3].ravel() > 0, layer.masks_[layer.mask_index_[2]])
    assert len(plots.plot_filters(layer, (8, 8), masks=False).images) == 1


def test_colour_filters():
    model = RBM.from_parameters([[2, 0, -2, 0, 1, 0]], [0], np.zeros(6))
    picture = plots.plot_filters(model, (1, 2, 3)).images[0].get_array()
    assert_allclose(picture, [[[1, 0.5, 0], [0.5, 0.75, 0.5]]])


def test_histograms_count_everything(network):
    def total(axes):
        return sum(bar.get_height() for bar in axes.patches)

    assert total(plots.plot_weights(network, histtype="bar")) == 5 * 64
    assert total(plots.plot_population(network, FEW, histtype="bar")) == len(FEW)
    assert total(plots.plot_lifetime(network, FEW, histtype="bar")) == 7


def test_learning_curves(network):
    lines = plots.plot_learning_curve(network).lines
    assert [list(line.get_ydata()) for line in lines] == [
        layer.history_["reconstruction_error"] for layer in network.layers_
    ]
    model = DBNClassifier([RBM(4, n_iter=1)], n_iter=3).fit(FEW, LABELS[:200])
    assert list(plots.plot_learning_curve(model).lines[0].get_ydata()) == model.history_["loss"]


def test_a_label_stays_text(network):
    axes = plots.plot_weights(network, label=r"$\nonsense$")
    axes.figure.canvas.draw()
    assert [text.get_text() for text in axes.get_legend().get_texts()] == [r"$\nonsense$"]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda model: plots.plot_filters(model, (4, 8)), "product is 64"),
        (lambda model: plots.plot_filters(model, (8, 8), units=[5]), "from 0 to 4"),
        (lambda model: plots.plot_learning_curve(model, "loss"), "choose from.*mask_changes"),
    ],
)
def test_bad_requests(network, draw, message):
    with pytest.raises(ValueError, match=message):
        draw(network)
