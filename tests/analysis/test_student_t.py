import pytest

from runback.analysis.student_t import t_quantile


@pytest.mark.parametrize(
    ("probability", "degrees", "expected"),
    [
        (0.975, 1, 12.706205),
        (0.975, 2, 4.302653),
        (0.975, 5, 2.570582),
        (0.975, 30, 2.042272),
        (0.975, 1_000_000, 1.959966),
        (0.995, 10, 3.169273),
        (0.9995, 2, 31.599055),
        (0.05, 7, -1.894579),
        (0.5, 3, 0),
    ],
)
def test_the_quantile_is_that_of_the_tables(probability, degrees, expected):
    assert t_quantile(probability, degrees) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("probability", "degrees"), [(1, 5), (0, 5), (0.975, 0)])
def test_a_quantile_that_does_not_exist_is_refused(probability, degrees):
    with pytest.raises(ValueError, match="no quantile"):
        t_quantile(probability, degrees)
