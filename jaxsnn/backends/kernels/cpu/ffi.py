"""The structures of XLA's foreign function interface, checked against the header that jaxlib ships.

Kernels read and write these structures directly, so a layout that has changed would crash the process. Importing this
module raises instead, and runs then stay on XLA.
"""

import ctypes
import re
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import jax

VERSION = (0, 3)  # XLA accepts a handler of an earlier minor version than its own
INSTANTIATE, METADATA_REQUEST = 0, 1  # an execution stage, and a type of extension
NOT_FOUND, OUT_OF_RANGE = 5, 11  # error codes

_HEADER = re.sub(r"//.*", "", (Path(jax.ffi.include_dir()) / "xla/ffi/api/c_api.h").read_text(encoding="utf-8"))


def _check_version() -> None:
    major, minor = (int(*re.findall(rf"#define XLA_FFI_API_{part} (\d+)", _HEADER)) for part in ("MAJOR", "MINOR"))
    if major != VERSION[0] or minor < VERSION[1]:
        raise ImportError(f"XLA's foreign function interface has version {major}.{minor}; expected {VERSION[0]}.x")


def _structure(name: str, *, sized: bool = True, **fields: Any) -> Any:
    """The first fields of a structure. A field that kernels don't use may have any name, and starts with "_" here."""
    fields = {"struct_size": c_size_t, "extension_start": c_void_p, **fields} if sized else fields
    body = "".join(re.findall(rf"struct XLA_FFI_(?:{name}) {{(.*?)}}", _HEADER, re.S)[:1])
    declared = [field.removeprefix("XLA_FFI_") for field in re.findall(r"(\w+)\)*;", re.sub(r"\)\(.*?\)", "", body))]
    if len(declared) < len(fields) or any(a != b and a[0] != "_" for a, b in zip(fields, declared, strict=False)):
        raise ImportError(f"XLA_FFI_{name} has the fields {declared}; expected {list(fields)} first")
    return type(name, (ctypes.Structure,), {"_fields_": list(fields.items())})


def _pointers(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, c_void_p)


_check_version()
Version = _structure("Api_Version", major_version=c_int, minor_version=c_int)
Extension = _structure("Extension_Base|InternalExtension", sized=False, struct_size=c_size_t, type=c_int, next=c_void_p)
MetadataRequest = _structure("Metadata_Extension", sized=False, extension_base=Extension, metadata=c_void_p)
Metadata = _structure("Metadata", sized=False, struct_size=c_size_t, api_version=Version)
Buffer = _structure("Buffer", dtype=c_int, data=c_void_p)
Scalar = _structure("Scalar", sized=False, dtype=c_int, value=ctypes.POINTER(c_int64))
Arguments = _structure("Args", size=c_int64, types=c_void_p, args=c_void_p)
Results = _structure("Rets", size=c_int64, types=c_void_p, rets=c_void_p)
Attributes = _structure(
    "Attrs", size=c_int64, types=c_void_p, names=c_void_p, attrs=ctypes.POINTER(ctypes.POINTER(Scalar))
)
Api = _structure(
    "Api",
    api_version=Version,
    **_pointers("internal_api", "Error_Create", "_1", "Error_Destroy", "_2", "_3", "Type_Register", "_4"),
    **_pointers("State_Set", "State_Get", "_5", "_6", "ThreadPool_Schedule", "_7"),
    **_pointers("Future_Create", "Future_SetAvailable"),
)
Frame = _structure(
    "CallFrame",
    api=ctypes.POINTER(Api),
    ctx=c_void_p,
    stage=c_int,
    args=Arguments,
    rets=Results,
    attrs=Attributes,
    future=c_void_p,
)
TypeInfo = _structure("TypeInfo", deleter=c_void_p)

# What each of XLA's functions takes, by its name in `Api`.
REQUESTS = {
    name: _structure(f"{name}_Args", **fields)
    for name, fields in {
        "Error_Create": {"message": c_char_p, "errc": c_int},
        "Error_Destroy": _pointers("error"),
        "State_Set": {"ctx": c_void_p, "stage": c_int, **_pointers("type_id", "state")},
        "State_Get": {"ctx": c_void_p, "stage": c_int, **_pointers("type_id", "state")},
        "ThreadPool_Schedule": _pointers("ctx", "task", "data"),
        "Future_Create": _pointers("future"),
        "Future_SetAvailable": _pointers("future"),
    }.items()
}


def ask(frame: Any, function: str, **fields: Any) -> int | None:
    """Call one of XLA's functions from Python. It gives the address of an error, or None."""
    request = REQUESTS[function](ctypes.sizeof(REQUESTS[function]), **fields)
    return ctypes.CFUNCTYPE(c_void_p, c_void_p)(getattr(frame.api[0], function))(ctypes.addressof(request))
