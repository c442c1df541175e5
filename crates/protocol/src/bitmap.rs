//! Roaring bitmaps as fields. Unlike the rest of the protocol, their format is little-endian.

use bytes::{Buf, BufMut};
use roaring::RoaringBitmap;

use crate::encoding::Field;
use crate::schema::{FieldType, Value};
use crate::{Decodable, DecodeError, Encodable};

/// A set of numbers, such as the map indexes in a merged partition. Collect one from an iterator.
///
/// Its wire form is the portable Roaring format, which any Roaring library reads and writes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bitmap(RoaringBitmap);

impl Bitmap {
    /// How many numbers it holds.
    pub fn len(&self) -> u64 {
        self.0.len()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it holds `number`.
    pub fn contains(&self, number: u32) -> bool {
        self.0.contains(number)
    }

    /// The numbers, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter()
    }

    /// Stores runs as runs wherever that is shorter, as Spark does before it sends a bitmap.
    pub fn optimize(&mut self) {
        self.0.optimize();
    }
}

impl FromIterator<u32> for Bitmap {
    fn from_iter<I: IntoIterator<Item = u32>>(numbers: I) -> Self {
        Self(numbers.into_iter().collect())
    }
}

impl Encodable for Bitmap {
    fn encoded_len(&self) -> usize {
        self.0.serialized_size()
    }

    fn encode(&self, out: &mut impl BufMut) {
        // Like every other `put`, this fails only on a buffer that is too small and cannot grow.
        self.0.serialize_into(out.writer()).expect("the buffer has room");
    }
}

impl Decodable for Bitmap {
    fn decode(input: &mut impl Buf) -> Result<Self, DecodeError> {
        RoaringBitmap::deserialize_from(&*take_bitmap(input)?)
            .map(Self)
            .map_err(|_| DecodeError::Bitmap)
    }
}

impl Field for Bitmap {
    const TYPE: FieldType = FieldType::Bitmap;

    fn value(&self) -> Value<'_> {
        let mut values = self.0.iter();
        Value::Bitmap(std::iter::from_fn(|| values.next_range()).collect())
    }
}

/// Takes one bitmap's bytes, measured from its header.
///
/// `roaring` allocates whatever a header announces, so it is only shown bitmaps that are all there.
fn take_bitmap(input: &mut impl Buf) -> Result<Vec<u8>, DecodeError> {
    let mut bitmap = Vec::new();
    // Moves bytes to `bitmap`, and says where they start in it.
    let mut take = |bitmap: &mut Vec<u8>, needed: usize| {
        let (start, remaining) = (bitmap.len(), input.remaining());
        if needed > remaining {
            return Err(DecodeError::Truncated { needed, remaining });
        }
        bitmap.put((&mut *input).take(needed));
        Ok(start)
    };
    let u16_at = |bitmap: &[u8], at: usize| usize::from((&bitmap[at..]).get_u16_le());

    take(&mut bitmap, 4)?;
    let (containers, run_flags) = match (u16_at(&bitmap, 0), u16_at(&bitmap, 2)) {
        (COOKIE, 0) => {
            take(&mut bitmap, 4)?;
            ((&bitmap[4..]).get_u32_le() as usize, None)
        }
        (COOKIE_WITH_RUNS, last) => (last + 1, Some(take(&mut bitmap, last / 8 + 1)?)),
        _ => return Err(DecodeError::Bitmap),
    };
    if containers > MAX_CONTAINERS {
        return Err(DecodeError::Bitmap);
    }

    // Each container has a key and a cardinality, and in most bitmaps an offset.
    let descriptions = take(&mut bitmap, 4 * containers)?;
    if run_flags.is_none() || containers >= 4 {
        take(&mut bitmap, 4 * containers)?;
    }
    for i in 0..containers {
        let len = if run_flags.is_some_and(|at| bitmap[at + i / 8] >> (i % 8) & 1 == 1) {
            let runs = take(&mut bitmap, 2)?;
            4 * u16_at(&bitmap, runs)
        } else {
            let cardinality = u16_at(&bitmap, descriptions + 4 * i + 2) + 1;
            BITSET_LEN.min(2 * cardinality)
        };
        take(&mut bitmap, len)?;
    }
    Ok(bitmap)
}

const COOKIE: usize = 12346;
const COOKIE_WITH_RUNS: usize = 12347;
const MAX_CONTAINERS: usize = 1 << 16;
const BITSET_LEN: usize = 8192;
