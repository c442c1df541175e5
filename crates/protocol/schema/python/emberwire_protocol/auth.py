# Generated from protocol.json by `cargo xtask codegen`. Do not edit.
"""The bodies of the RPCs that authenticate a connection."""

from dataclasses import dataclass
from typing import ClassVar

from ._wire import DecodeError, Reader, Writer


@dataclass(frozen=True, slots=True)
class SaslMessage:
    """A client's DIGEST-MD5 token. The server's tokens are bare RPC answers, with no envelope."""

    ID: ClassVar[int] = 234

    app_id: str
    """The application whose secret is being proved."""
    body: bytes
    """The token."""

    def encode(self) -> bytes:
        w = Writer(self.ID)
        w.string(self.app_id)
        w.i32(len(self.body))
        w.raw(self.body)
        return w.message()

    @classmethod
    def _read(cls, r: Reader) -> "SaslMessage":
        app_id = r.string()
        r.i32()  # Spark ignores the body's length, right or wrong.
        body = r.rest()
        return cls(app_id, body)


@dataclass(frozen=True, slots=True)
class AuthMessage:
    """An X25519 public key sealed with the shared secret: the challenge and the response of Spark's own handshake."""

    ID: ClassVar[int] = 251

    app_id: str
    """The application whose secret is being proved."""
    salt: bytes
    """16 random bytes, from which the sealing key is derived."""
    ciphertext: bytes
    """A 12-byte nonce, the 32-byte key under AES-GCM, and a 16-byte tag."""

    def encode(self) -> bytes:
        w = Writer(self.ID)
        w.string(self.app_id)
        w.blob(self.salt)
        w.blob(self.ciphertext)
        return w.message()

    @classmethod
    def _read(cls, r: Reader) -> "AuthMessage":
        app_id = r.string()
        salt = r.blob()
        ciphertext = r.blob()
        return cls(app_id, salt, ciphertext)


Message = SaslMessage | AuthMessage

TYPES: dict[int, type[Message]] = {
    SaslMessage.ID: SaslMessage,
    AuthMessage.ID: AuthMessage,
}


def decode(data: bytes) -> Message:
    """Decodes `data`, which is one whole message, or raises `DecodeError`."""
    r = Reader(data)
    type_id = r.take(1)[0]
    if type_id not in TYPES:
        raise DecodeError("unknown_type", str(type_id))
    return TYPES[type_id]._read(r)
