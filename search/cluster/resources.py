"""Sharing a machine's cores and GPUs among trials."""

from dataclasses import dataclass

from data.errors import InputError, counted


@dataclass(frozen=True)
class Resources:
    """What one trial gets, and how many trials run at once."""

    cpus: int
    gpus: float
    slots: int

    def __str__(self) -> str:
        gpus = f" and {self.gpus:g} GPU" if self.gpus else ""
        return (
            f"{counted(self.slots, 'trial')} at a time, each on {counted(self.cpus, 'core')}{gpus}"
        )


def share_out(
    cores: int, cards: int, trials: int, cpus: int | None = None, gpus: float | None = None
) -> Resources:
    """Honour the `cpus` and `gpus` asked for a trial. By default, leave no core or card idle."""
    if cpus and cpus > cores:
        raise InputError(
            f"--cpus-per-trial is {cpus}, but this process may use {counted(cores, 'core')}. "
            "Ask for fewer."
        )
    if gpus and not cards:
        raise InputError(
            "--gpus-per-trial asks for a GPU, but torch sees none. Leave the flag out."
        )
    gpus = float(cards > 0) if gpus is None else gpus
    slots = min(trials, cores // (cpus or 1))
    if gpus:
        slots = min(slots, cards * int(1 / gpus + 1e-9))
    return Resources(cpus or cores // slots, gpus, slots)
