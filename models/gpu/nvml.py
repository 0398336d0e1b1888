"""What NVIDIA's driver says of itself and its cards. It answers even where CUDA cannot start."""

import ctypes
from contextlib import suppress

_TEXT_BYTES = 96


def driver_name() -> str:
    version = ctypes.create_string_buffer(_TEXT_BYTES)
    if _ask("SystemGetDriverVersion", version, _TEXT_BYTES):
        return f"driver {version.value.decode()}"
    cuda = newest_cuda()
    return f"a driver for CUDA {cuda[0]}.{cuda[1]}" if cuda else "driver unknown"


def newest_cuda() -> tuple[int, int] | None:
    """The latest version of CUDA that the driver runs."""
    version = ctypes.c_int()
    with suppress(OSError, AttributeError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def card_name(card_id: str) -> str:
    name = ctypes.create_string_buffer(_TEXT_BYTES)
    if (card := _handle(card_id)) and _ask("DeviceGetName", card, name, _TEXT_BYTES):
        return name.value.decode()
    return "no card found"


def capability(card_id: str) -> tuple[int, int] | None:
    major, minor = ctypes.c_int(), ctypes.c_int()
    answers = ctypes.byref(major), ctypes.byref(minor)
    if (card := _handle(card_id)) and _ask("DeviceGetCudaComputeCapability", card, *answers):
        return major.value, minor.value
    return None


def _handle(card_id: str) -> ctypes.c_void_p:
    """A null pointer, if there is no such card."""
    card = ctypes.c_void_p()
    if card_id.isdecimal():
        _ask("DeviceGetHandleByIndex_v2", int(card_id), ctypes.byref(card))
    else:
        _ask("DeviceGetHandleByUUID", card_id.encode(), ctypes.byref(card))
    return card


def _ask(question: str, *arguments: object) -> bool:
    with suppress(OSError, AttributeError):  # There is no driver, or it lacks this function.
        library = ctypes.CDLL("libnvidia-ml.so.1")
        return not (library.nvmlInit_v2() or library[f"nvml{question}"](*arguments))
    return False
