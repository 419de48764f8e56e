"""Results as Markdown tables. Results hold, by contender, a list of each round's figures."""

import statistics


def median(rounds, measure):
    return statistics.median(figures[measure] for figures in rounds)


def table(title, results, measures, pairs=None):
    """Give a row to each contender, then a row of ratios to each pair of names.

    By default the first contender is paired with the second.
    """
    rows = [["", *measures]]
    for name, rounds in results.items():
        rows.append([name, *(figure(median(rounds, measure)) for measure in measures)])
    for first, second in [list(results)] if pairs is None else pairs:
        ratios = (_ratio(results[first], results[second], measure) for measure in measures)
        rows.append([f"{first} / {second}", *ratios])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = (f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
    return "\n".join(["", title, "", *lines, ""])


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _ratio(first_rounds, second_rounds, measure):
    """Return the median and the range of the ratios, each of which is taken within one round."""
    rounds = zip(first_rounds, second_rounds, strict=True)
    ratios = [first[measure] / second[measure] for first, second in rounds if second[measure]]
    if not ratios:
        return ""
    middle = f"{statistics.median(ratios):.2f}x"
    return f"{middle} ({min(ratios):.2f}-{max(ratios):.2f})" if len(ratios) > 1 else middle
