//! The `key=value` lists that DIGEST-MD5 tokens consist of (RFC 2831, section 7).

use std::collections::BTreeMap;

use crate::error::AuthError;

/// The directives of one token, by lower-case key.
#[derive(Debug)]
pub(crate) struct Directives(BTreeMap<String, String>);

impl Directives {
    /// Parses a token of at most `limit` bytes.
    pub(crate) fn parse(token: &[u8], limit: usize) -> Result<Self, AuthError> {
        if token.len() > limit {
            return Err(AuthError::TokenTooLarge { size: token.len(), limit });
        }
        let mut rest = str::from_utf8(token).map_err(|_| AuthError::Syntax("it is not UTF-8"))?;
        let mut directives = BTreeMap::new();
        loop {
            rest = rest.trim_start_matches(is_separator);
            if rest.is_empty() {
                return Ok(Self(directives));
            }
            let (key, after) = rest.split_once('=').ok_or(AuthError::Syntax(NO_VALUE))?;
            let key = key.trim_ascii_end();
            if key.is_empty() {
                return Err(AuthError::Syntax("a value has no key"));
            }
            if key.contains(is_separator) {
                return Err(AuthError::Syntax(NO_VALUE));
            }
            let (value, after) = split_value(after.trim_ascii_start())?;
            if directives.insert(key.to_ascii_lowercase(), value).is_some() {
                return Err(AuthError::Syntax("a key is repeated"));
            }
            rest = after.trim_ascii_start();
            if !rest.is_empty() && !rest.starts_with(',') {
                return Err(AuthError::Syntax("a comma is missing"));
            }
        }
    }

    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub(crate) fn require(&self, key: &'static str) -> Result<&str, AuthError> {
        self.get(key).ok_or(AuthError::Missing(key))
    }

    #[cfg(feature = "internals")]
    pub(crate) fn into_pairs(self) -> Vec<(String, String)> {
        self.0.into_iter().collect()
    }
}

/// Whether the comma-separated `list` has `item`.
pub(crate) fn lists(list: &str, item: &str) -> bool {
    list.split(is_separator).any(|listed| listed.eq_ignore_ascii_case(item))
}

/// `value` in double quotes, as a token carries it.
pub(crate) fn quote(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""))
}

/// Splits a bare or quoted value from the text that follows it.
fn split_value(text: &str) -> Result<(String, &str), AuthError> {
    let Some(quoted) = text.strip_prefix('"') else {
        let (value, rest) = text.split_at(text.find(is_separator).unwrap_or(text.len()));
        return Ok((value.to_owned(), rest));
    };
    let mut value = String::new();
    let mut chars = quoted.chars();
    while let Some(c) = chars.next() {
        match c {
            '"' => return Ok((value, chars.as_str())),
            '\\' => value.extend(chars.next()),
            _ => value.push(c),
        }
    }
    Err(AuthError::Syntax("a quote is not closed"))
}

fn is_separator(c: char) -> bool {
    c == ',' || c.is_ascii_whitespace()
}

const NO_VALUE: &str = "a key has no value";

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::vectors::seeded;

    #[test]
    fn reads_every_spelling() {
        let token = b" Realm = \"a,\\\"b\\\\\" ,,\r\n\tNC=00000001 , other=\"\",";
        let parsed = Directives::parse(token, 100).unwrap();
        assert_eq!(parsed.get("realm"), Some("a,\"b\\"));
        assert_eq!(parsed.get("nc"), Some("00000001"));
        assert_eq!(parsed.get("other"), Some(""));
        assert_eq!(parsed.require("nonce"), Err(AuthError::Missing("nonce")));
    }

    #[test]
    fn names_what_is_wrong() {
        for (token, cause) in [
            (&b"a=1,A=2"[..], "a key is repeated"),
            (b"a=\"1", "a quote is not closed"),
            (b"a=\"1\\", "a quote is not closed"),
            (b"a=\"1\"b=2", "a comma is missing"),
            (b"a,b=2", NO_VALUE),
            (b"a", NO_VALUE),
            (b"=1", "a value has no key"),
            (b"a=\xff", "it is not UTF-8"),
        ] {
            assert_eq!(Directives::parse(token, 100).unwrap_err(), AuthError::Syntax(cause));
        }
        let error = Directives::parse(b"a=12", 3).unwrap_err();
        assert_eq!(error, AuthError::TokenTooLarge { size: 4, limit: 3 });
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn quoted_values_come_back(value in "[a\\\\\", =é\n]{0,12}") {
            let token = format!("a={},b=1", quote(&value));
            let parsed = Directives::parse(token.as_bytes(), 100).unwrap();
            prop_assert_eq!((parsed.get("a"), parsed.get("b")), (Some(&*value), Some("1")));
        }
    }
}
