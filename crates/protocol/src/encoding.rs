//! Spark's primitive encodings.

use bytes::{Buf, BufMut, Bytes};

use crate::DecodeError;
use crate::schema::{FieldType, Value};

/// A value with a wire form in Spark's protocol.
///
/// Besides the messages, this covers the primitives that their fields are made of: big-endian
/// integers, and `String`, [`Bytes`] and `Vec<T>`, each behind an `i32` count.
pub trait Encodable {
    /// The number of bytes that [`encode`](Self::encode) writes.
    fn encoded_len(&self) -> usize;

    /// Appends the wire form to `out`.
    fn encode(&self, out: &mut impl BufMut);

    /// The wire form in a buffer of its own.
    fn to_bytes(&self) -> Bytes {
        let mut out = Vec::with_capacity(self.encoded_len());
        self.encode(&mut out);
        out.into()
    }
}

/// A value that can be read from its wire form.
pub trait Decodable: Sized {
    /// Reads one value from the front of `input`.
    ///
    /// Byte fields share the memory of a [`Bytes`] input, and are copied out of a slice. As in
    /// Spark, invalid UTF-8 is replaced and is no error.
    ///
    /// # Errors
    ///
    /// If the input is cut short or malformed. Counts are checked before anything is allocated.
    fn decode(input: &mut impl Buf) -> Result<Self, DecodeError>;
}

/// A message body whose size is known, though its bytes need not be in memory.
pub trait BodySize {
    /// The size in bytes.
    fn size(&self) -> u64;
}

impl<T: AsRef<[u8]>> BodySize for T {
    fn size(&self) -> u64 {
        self.as_ref().len() as u64
    }
}

/// A type that a message's field can have.
pub(crate) trait Field: Encodable + Decodable {
    const TYPE: FieldType;

    fn value(&self) -> Value<'_>;
}

macro_rules! integer {
    ($type:ty, $name:ident, $put:ident, $get:ident) => {
        impl Encodable for $type {
            #[inline]
            fn encoded_len(&self) -> usize {
                size_of::<Self>()
            }

            #[inline]
            fn encode(&self, out: &mut impl BufMut) {
                out.$put(*self);
            }
        }

        impl Decodable for $type {
            #[inline]
            fn decode(input: &mut impl Buf) -> Result<Self, DecodeError> {
                input.$get().map_err(|short| DecodeError::Truncated {
                    needed: short.requested,
                    remaining: short.available,
                })
            }
        }

        impl Field for $type {
            const TYPE: FieldType = FieldType::$name;

            fn value(&self) -> Value<'_> {
                Value::$name(*self)
            }
        }
    };
}

integer!(i8, I8, put_i8, try_get_i8);
integer!(i32, I32, put_i32, try_get_i32);
integer!(i64, I64, put_i64, try_get_i64);

impl Encodable for bool {
    fn encoded_len(&self) -> usize {
        1
    }

    fn encode(&self, out: &mut impl BufMut) {
        out.put_u8(u8::from(*self));
    }
}

impl Decodable for bool {
    fn decode(input: &mut impl Buf) -> Result<Self, DecodeError> {
        Ok(i8::decode(input)? != 0)
    }
}

impl Field for bool {
    const TYPE: FieldType = FieldType::Bool;

    fn value(&self) -> Value<'_> {
        Value::Bool(*self)
    }
}

impl Encodable for String {
    fn encoded_len(&self) -> usize {
        4 + self.len()
    }

    fn encode(&self, out: &mut impl BufMut) {
        encode_count(self.len() as u64, out);
        out.put_slice(self.as_bytes());
    }
}

impl Decodable for String {
    fn decode(input: &mut impl Buf) -> Result<Self, DecodeError> {
        Ok(Self::from_utf8_lossy(&Bytes::decode(input)?).into_owned())
    }
}

impl Field for String {
    const TYPE: FieldType = FieldType::String;

    fn value(&self) -> Value<'_> {
        Value::String(self)
    }
}

impl Encodable for Bytes {
    fn encoded_len(&self) -> usize {
        4 + self.len()
    }

    fn encode(&self, out: &mut impl BufMut) {
        encode_count(self.len() as u64, out);
        out.put_slice(self);
    }
}

impl Decodable for Bytes {
    fn decode(input: &mut impl Buf) -> Result<Self, DecodeError> {
        let count = decode_count(input, 1)?;
        Ok(input.copy_to_bytes(count))
    }
}

impl Field for Bytes {
    const TYPE: FieldType = FieldType::Bytes;

    fn value(&self) -> Value<'_> {
        Value::Bytes(self)
    }
}

impl<T: Encodable> Encodable for Vec<T> {
    fn encoded_len(&self) -> usize {
        4 + self.iter().map(T::encoded_len).sum::<usize>()
    }

    fn encode(&self, out: &mut impl BufMut) {
        encode_count(self.len() as u64, out);
        self.iter().for_each(|item| item.encode(out));
    }
}

impl<T: Field> Decodable for Vec<T> {
    fn decode(input: &mut impl Buf) -> Result<Self, DecodeError> {
        let count = decode_count(input, T::TYPE.min_len())?;
        let mut items = Self::with_capacity(count);
        for _ in 0..count {
            items.push(T::decode(input)?);
        }
        Ok(items)
    }
}

impl<T: Field> Field for Vec<T> {
    const TYPE: FieldType = FieldType::Array(&T::TYPE);

    fn value(&self) -> Value<'_> {
        Value::Array(self.iter().map(T::value).collect())
    }
}

/// A count beyond `i32` can only be part of a frame that every receiver refuses, so it saturates.
#[inline]
pub(crate) fn encode_count(count: u64, out: &mut impl BufMut) {
    out.put_i32(i32::try_from(count).unwrap_or(i32::MAX));
}

fn decode_count(input: &mut impl Buf, min_item_len: usize) -> Result<usize, DecodeError> {
    let count = i32::decode(input)?;
    let remaining = input.remaining();
    usize::try_from(count)
        .ok()
        .filter(|count| *count <= remaining / min_item_len)
        .ok_or(DecodeError::Count { count, remaining })
}
