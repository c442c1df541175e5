//! Lets an input choose how it is run.

pub(crate) use emberwire_peers::pieces;

/// Splits off the first `N` bytes as choices. Missing ones are 0.
pub(crate) fn choices<const N: usize>(input: &[u8]) -> ([u8; N], &[u8]) {
    let choices = std::array::from_fn(|i| input.get(i).copied().unwrap_or(0));
    (choices, input.get(N..).unwrap_or_default())
}
