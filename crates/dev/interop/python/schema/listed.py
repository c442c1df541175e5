"""The messages that the vectors list, as the classes of a codec."""

from types import ModuleType
from typing import Any

Json = dict[str, Any]


def from_json(type_: str, value: Any) -> Any:
    if type_.endswith("[]"):
        return [from_json(type_[:-2], item) for item in value]
    if type_ == "bitmap":
        return bytes.fromhex(value["wire"])
    if type_ == "bytes":
        return bytes.fromhex(value)
    return int(value) if type_ == "i64" else value


def listed_message(codec: ModuleType, vector: Json, family: Json) -> tuple[Any, bytes]:
    """The message that a vector lists, and the bytes after its frame."""
    declared = next(m for m in family["messages"] if m["name"] == vector["type"])
    values = {
        field["name"]: from_json(field["type"], vector["fields"][field["name"]])
        for field in declared["fields"]
    }
    body = bytes.fromhex(vector.get("body", ""))
    if declared["body"]["placement"] in ("rest", "length_then_rest"):
        values["body"], body = body, b""
    return getattr(codec, vector["type"])(**values), body
