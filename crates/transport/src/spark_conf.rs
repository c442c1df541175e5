//! Settings as text, under Spark's keys.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use crate::error::Escaped;

/// Settings under Spark's keys, as text, with getters that parse them by Spark's rules.
///
/// Unlike in Spark, a value that does not parse is always an error, so a typing mistake cannot turn
/// authentication off. `Debug` shows the keys alone, since values may be secrets.
#[derive(Clone, Default)]
pub struct SparkConf {
    values: BTreeMap<String, String>,
    /// Set during [`read_by`](Self::read_by), and shared with the reader's clones.
    look_ups: Option<Arc<Mutex<LookUps>>>,
}

type LookUps = BTreeMap<String, Option<String>>;

impl SparkConf {
    /// No settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a key, replacing any earlier value. Both are trimmed, as when they are collected.
    pub fn set(&mut self, key: impl AsRef<str>, value: impl AsRef<str>) -> &mut Self {
        self.set_exact(key.as_ref().trim(), value.as_ref().trim())
    }

    /// Like [`set`](Self::set), but trims nothing, as Spark does: a secret may end in a space.
    pub fn set_exact(&mut self, key: impl Into<String>, value: impl Into<String>) -> &mut Self {
        self.values.insert(key.into(), value.into());
        self
    }

    /// Unsets a key, and returns its text.
    pub fn remove(&mut self, key: &str) -> Option<String> {
        self.values.remove(key)
    }

    /// A key's text.
    pub fn get(&self, key: &str) -> Option<&str> {
        let value = self.values.get(key);
        if let Some(record) = &self.look_ups {
            record
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(key.into(), value.cloned());
        }
        value.map(String::as_str)
    }

    /// The keys that `reader` looks up in these settings, each with what it found. This tells a
    /// program which settings count, and which are unused or mistyped.
    ///
    /// ```
    /// # use emberwire_transport::{SparkConf, TransportConf};
    /// let keys = SparkConf::new().read_by(|spark| TransportConf::from_spark(spark, "rpc"));
    /// assert!(keys["spark.rpc.io.backLog"].is_none());
    /// ```
    pub fn read_by<T>(&self, reader: impl FnOnce(&Self) -> T) -> BTreeMap<String, Option<String>> {
        let keys = Arc::default();
        reader(&Self { values: self.values.clone(), look_ups: Some(Arc::clone(&keys)) });
        keys.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Every key with its text, in the order of the keys.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// `true` or `false`, in any letter case.
    ///
    /// # Errors
    ///
    /// For any other text.
    pub fn boolean(&self, key: &str) -> Result<Option<bool>, ConfError> {
        self.parse(key, "true or false", |text| text.to_ascii_lowercase().parse().ok())
    }

    /// A decimal integer.
    ///
    /// # Errors
    ///
    /// If the text is not one, or does not fit `T`.
    pub fn integer<T: FromStr>(&self, key: &str) -> Result<Option<T>, ConfError> {
        self.parse(key, "a whole number in range", |text| text.parse().ok())
    }

    /// A size in bytes: digits, then perhaps `b`, or one of `k m g t p` alone or followed by `b`,
    /// `i` or `ib`. All units are powers of 1024.
    ///
    /// # Errors
    ///
    /// For any other text, or a size beyond `i64`.
    pub fn size(&self, key: &str) -> Result<Option<u64>, ConfError> {
        self.parse(key, "a size such as 64k or 2g", parse_size)
    }

    /// A duration: digits, then perhaps `us`, `ms`, `s`, `m`, `min`, `h` or `d`. A bare number is
    /// seconds. As in Spark, the result is cut to whole seconds, and a negative one is zero.
    ///
    /// # Errors
    ///
    /// For any other text.
    pub fn duration(&self, key: &str) -> Result<Option<Duration>, ConfError> {
        self.parse(key, "a duration such as 30s or 2min", parse_duration)
    }

    fn parse<T>(
        &self,
        key: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, ConfError> {
        let Some(text) = self.get(key) else { return Ok(None) };
        let invalid = || ConfError::new(key, format!("expected {expected}, not \"{text}\""));
        parse(text).map(Some).ok_or_else(invalid)
    }
}

impl<K: AsRef<str>, V: AsRef<str>> Extend<(K, V)> for SparkConf {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, settings: I) {
        for (key, value) in settings {
            self.set(key, value);
        }
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for SparkConf {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(settings: I) -> Self {
        let mut conf = Self::new();
        conf.extend(settings);
        conf
    }
}

impl PartialEq for SparkConf {
    fn eq(&self, other: &Self) -> bool {
        self.values == other.values
    }
}

impl Eq for SparkConf {}

impl fmt::Debug for SparkConf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.values.keys()).finish()
    }
}

/// The end of connections that settings are read for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Side {
    /// A program that only accepts connections.
    Server,
    /// One that only makes them.
    Client,
    /// One that does both.
    Both,
}

/// A setting that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {}", Escaped(key), Escaped(reason))]
pub struct ConfError {
    key: String,
    reason: String,
}

impl ConfError {
    /// An error about `key`. The reason is shown to people, so it must hold no secret.
    pub fn new(key: impl Into<String>, reason: impl fmt::Display) -> Self {
        Self { key: key.into(), reason: reason.to_string() }
    }

    /// The setting's key.
    pub fn key(&self) -> &str {
        &self.key
    }
}

fn split_unit(text: &str) -> Option<(u64, String)> {
    let digits = text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len());
    let (number, unit) = text.split_at(digits);
    Some((number.parse::<i64>().ok()?.cast_unsigned(), unit.to_ascii_lowercase()))
}

fn parse_size(text: &str) -> Option<u64> {
    let (number, unit) = split_unit(text.trim_ascii())?;
    let power = match unit.as_bytes() {
        [] | [b'b'] => 0,
        [prefix] | [prefix, b'b' | b'i'] | [prefix, b'i', b'b'] => {
            1 + b"kmgtp".iter().position(|known| known == prefix)?
        }
        _ => return None,
    };
    number.checked_mul(1 << (10 * power)).filter(|size| i64::try_from(*size).is_ok())
}

fn parse_duration(text: &str) -> Option<Duration> {
    let text = text.trim_ascii();
    let magnitude = text.strip_prefix('-');
    let (number, unit) = split_unit(magnitude.unwrap_or(text))?;
    let seconds = match unit.as_str() {
        "us" => number / 1_000_000,
        "ms" => number / 1000,
        "" | "s" => number,
        "m" | "min" => number.saturating_mul(60),
        "h" => number.saturating_mul(3600),
        "d" => number.saturating_mul(86_400),
        _ => return None,
    };
    Some(Duration::from_secs(if magnitude.is_some() { 0 } else { seconds }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn conf(value: &str) -> SparkConf {
        SparkConf::from_iter([("k", value)])
    }

    #[test]
    fn sizes_follow_spark() {
        for (text, size) in
            [("7", 7), ("7B", 7), (" 64k ", 65536), ("2MiB", 2 << 20), ("1pi", 1 << 50)]
        {
            assert_eq!(conf(text).size("k"), Ok(Some(size)));
        }
        for text in ["", "k", "-1", "+1", "1.5m", "1 m", "1ib", "1kbb", "8192p"] {
            assert_eq!(conf(text).size("k").unwrap_err().key(), "k");
        }
    }

    #[test]
    fn durations_follow_spark() {
        for (text, seconds) in
            [("7", 7), ("1999ms", 1), ("500ms", 0), ("2MIN", 120), ("-1s", 0), ("30d", 2_592_000)]
        {
            assert_eq!(conf(text).duration("k"), Ok(Some(Duration::from_secs(seconds))));
        }
        for text in ["", "-", "1.5s", "1 s", "1sec", "--1"] {
            assert!(conf(text).duration("k").is_err());
        }
    }

    #[test]
    fn a_mistyped_boolean_is_an_error() {
        assert_eq!(conf("TRUE \r").boolean("k"), Ok(Some(true)));
        let error = conf("yes").boolean("k").unwrap_err();
        assert_eq!(error.to_string(), "k: expected true or false, not \"yes\"");
        assert_eq!(format!("{:?}", conf("secret")), "{\"k\"}");
    }
}
