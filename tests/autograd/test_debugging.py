"""``detect_anomaly`` and ``to_dot``."""

import re

import pytest

import ndtensor as xp
from ndtensor.autograd import checkpoint, detect_anomaly, to_dot
from tests.support import close, leaf

STRING = r'"(?:[^"\\\n]|\\.)*"'


def culprit(x):
    return xp.sqrt(x * 1)


@pytest.mark.parametrize("call", [culprit, lambda x: checkpoint(culprit, x)], ids=["plain", "checkpoint"])
def test_the_forward_line_is_named(call):
    x = leaf(0.0)
    with detect_anomaly():
        y = xp.cos(call(x))
    with pytest.raises(RuntimeError, match="through sqrt holds NaN") as caught:
        y.backward()
    assert str(caught.value).endswith("in culprit\n    return xp.sqrt(x * 1)")
    assert x.grad is None


def test_an_op_with_several_results_is_named():
    with detect_anomaly(), pytest.raises(RuntimeError, match=r"(?s)through eigh.*xp\.linalg\.eigh"):
        xp.linalg.eigh(leaf(xp.eye(2))).eigenvectors[0, 0].backward()


def test_a_block_round_backward_alone_names_the_op():
    x = leaf(0.0)
    y = xp.cos(culprit(x))
    with detect_anomaly(), pytest.raises(RuntimeError, match=r"through sqrt holds NaN\. Run the forward pass"):
        y.backward(retain_graph=True)
    y.backward()
    assert xp.isnan(x.grad)


def test_an_element_that_is_not_reached_is_no_anomaly():
    x = leaf([0.0, 4.0])
    with detect_anomaly():
        xp.sum(xp.where(x > 0, xp.sqrt(x), x)).backward()
    close(x.grad, [1, 0.25])


def parse(dot):
    """The labels and the edges. Each line must be one or the other."""
    lines, labels, edges = dot.splitlines(), {}, []
    assert lines[0] == "digraph ndtensor {" and lines[-1] == "}"
    for line in lines[2:-1]:
        if node := re.fullmatch(rf"  (n\d+) \[label=({STRING})(, fillcolor=\w+)?\];", line):
            labels[node[1]] = node[2][1:-1]
        else:
            edges.append(re.fullmatch(r"  (n\d+) -> (n\d+);", line).groups())
    return list(labels.values()), [(labels[a], labels[b]) for a, b in edges]


def test_the_drawing_has_each_op_with_its_shape():
    x = leaf([1.0, 2.0], xp.float32)
    y = xp.sum(x * x)
    source, product, total = r"x\nleaf\n(2,) float32", r"multiply\n(2,) float32", r"sum\n() float32"
    want = [source, product, total], [(source, product), (source, product), (product, total)]
    assert parse(to_dot(y, names={"x": x})) == want
    y.backward()
    assert parse(to_dot(y, names={"x": x})) == want


@pytest.mark.parametrize(
    ("name", "shown"),
    [('a"]; b [', r"a\"]; b ["), ("\\N\\", r"\\N\\"), ("a\nb", r"a\\nb"), ("&lt;é>", "&amp;lt;é>")],
)
def test_names_stay_text(name, shown):
    x = leaf(1.0)
    assert parse(to_dot(x, names={name: x})) == ([shown + r"\nleaf\n() float64"], [])


def test_a_tensor_shows_all_its_names_and_a_long_one_is_cut():
    x = leaf(1.0)
    assert parse(to_dot(x, names={"a": x, "b": x}))[0] == [r"a, b\nleaf\n() float64"]
    assert parse(to_dot(x, names={"a" * 20_000: x}))[0] == ["a" * 200 + r"...\nleaf\n() float64"]


def test_a_deep_graph_can_be_drawn():
    y = leaf(1.0)
    for _ in range(3000):
        y = -y
    assert len(parse(to_dot(y))[1]) == 3000


def test_what_cannot_be_drawn():
    with pytest.raises(ValueError, match="requires grad"):
        to_dot(xp.ones(1))
    with pytest.raises(TypeError, match="'x' is a float"):
        to_dot(leaf(1.0), names={"x": 1.0})
