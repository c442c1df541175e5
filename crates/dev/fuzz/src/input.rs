//! Lets an input choose how it is run.

/// Splits off the first `N` bytes as choices. Missing ones are 0.
pub(crate) fn choices<const N: usize>(input: &[u8]) -> ([u8; N], &[u8]) {
    let choices = std::array::from_fn(|i| input.get(i).copied().unwrap_or(0));
    (choices, input.get(N..).unwrap_or_default())
}

/// Cuts `bytes` into pieces of two alternating sizes. A size of 0 takes all the rest.
pub(crate) fn pieces(mut bytes: &[u8], sizes: [u8; 2]) -> impl Iterator<Item = &[u8]> {
    sizes.into_iter().cycle().map_while(move |size| {
        let len = if size == 0 { bytes.len() } else { bytes.len().min(size.into()) };
        bytes.split_off(..len).filter(|piece| !piece.is_empty())
    })
}
