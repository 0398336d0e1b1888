"""The lists and ranges that a run searched, in words and as a table."""

from models.settings import Decoding, Value
from search.console.output import short
from search.console.table import Table
from search.record.distributions import Conditions, Leaf, Range, SameAs, cases, from_plain
from search.report.run_view import RunView


def ranges_table(run: RunView) -> Table | None:
    """What was searched, beside the leader's values. None if nothing had a choice."""
    if not (ranges := searched(run)):
        return None
    won = run.leader.records[0].start.settled if run.leader else {}
    if best := run.summary and run.summary.best_of_search:
        won |= best.parameters  # They have the lengths that were really trained.
    if run.decodings:
        won |= {f"decoding.{n}": value for n, value in chosen_in(run.decodings[0].decoding).items()}
    rows = [[name, text, short(won.get(name, ""))] for name, text in ranges.items()]
    return Table("The ranges searched.", ["Parameter", "Range", run.leader_is.capitalize()], rows)


def searched(run: RunView) -> dict[str, str]:
    """The distribution in words, for each parameter and decoding option that had a choice."""
    drawn = {name for record in run.run_state.trainings for name in record.start.drawn}
    found = {n: d for n, d in run.about.distributions.items() if n in drawn or n in run.varying}
    decoding = run.about.space["decoding"].items()
    found |= {f"decoding.{n}": from_plain(e) for n, e in decoding if isinstance(e, list)}
    return {name: "; ".join(describe(*case) for case in cases(d)) for name, d in found.items()}


def describe(case: Leaf | SameAs, conditions: Conditions) -> str:
    """One case of a distribution in words, such as "0, 0.5 (where optimizer is sgd)"."""
    if isinstance(case, SameAs):
        text = f"as {case.other}"
    elif isinstance(case, Range):
        text = f"{_exact(case.low)} to {_exact(case.high)}"
        if case.log:
            text += ", log scale"
        elif case.step and case.step != 1:
            text += f", in steps of {_exact(case.step)}"
    else:
        text = ", ".join(map(_exact, case.values))
    where = (
        f"{name} is {' or '.join(map(_exact, allowed.values))}" for name, allowed in conditions
    )
    return f"{text} (where {' and '.join(where)})" if conditions else text


def ranges_of(run: RunView, name: str) -> list[Range]:
    """The ranges from which the parameter gets its values, by itself or by following another."""
    distributions, names, found = run.about.distributions, [name], []
    for each in names:
        for case, _ in cases(distributions[each]) if each in distributions else ():
            if isinstance(case, Range):
                found.append(case)
            elif isinstance(case, SameAs) and case.other not in names:
                names.append(case.other)
    return found


def chosen_in(decoding: Decoding) -> dict[str, Value]:
    """A decoding's options, less the length penalty if there is no beam for it to act on."""
    return decoding.model_dump(exclude={"length_penalty"} if decoding.beam_width == 1 else None)


def _exact(value: Value) -> str:
    return f"{value:.12g}" if isinstance(value, float) else short(value)
