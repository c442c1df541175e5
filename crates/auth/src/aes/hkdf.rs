use aws_lc_rs::error::Unspecified;
use aws_lc_rs::hkdf::{HKDF_SHA256, KeyType, Salt};
use zeroize::Zeroizing;

/// HKDF with SHA-256 (RFC 5869).
pub(super) fn hkdf(
    secret: &[u8],
    salt: &[u8],
    info: &[u8],
    len: usize,
) -> Result<Zeroizing<Vec<u8>>, Unspecified> {
    struct Len(usize);

    impl KeyType for Len {
        fn len(&self) -> usize {
            self.0
        }
    }

    let mut key = Zeroizing::new(vec![0; len]);
    Salt::new(HKDF_SHA256, salt).extract(secret).expand(&[info], Len(len))?.fill(&mut key)?;
    Ok(key)
}
