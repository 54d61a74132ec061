"""Exponential back-off, for everything that waits longer after each failure."""


def next_delay(last: float, first: float, longest: float) -> float:
    """Return the seconds to wait next: twice `last`, kept between `first` and `longest`.

    Pass 0 as `last` after a success. The caller keeps that number, since some store it in the cluster.
    """
    return min(max(2 * last, first), longest)
