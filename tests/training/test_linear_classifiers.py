from mqcli.training.linear_classifiers import fit_ridge_probe
from tests.helpers.synthetic_data import CLASSES, make_embeddings


def test_ridge_probe_is_positive_only_within_its_class(load_dataset):
    dataset, _ = load_dataset()
    weights, biases = fit_ridge_probe(dataset)
    embeddings = make_embeddings(30, [(0, 0, 10), (1, 10, 20)])
    mean_logits = (embeddings @ weights.T + biases).reshape(3, 20, 2).mean(1)  # (thirds, classes)
    is_positive = dict(zip(dataset.classes, (mean_logits.T > 0).tolist(), strict=True))
    assert is_positive == {CLASSES[0]: [True, False, False], CLASSES[1]: [False, True, False]}
