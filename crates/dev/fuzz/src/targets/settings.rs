//! Sizes and durations agree with a plain model of Spark's grammar, and errors are safe to print.

use emberwire_transport::SparkConf;

use super::KIB;
use crate::Target;

pub(super) const TARGET: Target = Target { name: "settings", run, seeds, base_memory: 4 * KIB };

fn run(input: &[u8]) {
    let conf = SparkConf::from_iter([("key", String::from_utf8_lossy(input))]);
    let (size, duration) = (conf.size("key"), conf.duration("key"));
    for error in [size.as_ref().err(), duration.as_ref().err()].into_iter().flatten() {
        assert!(!error.to_string().contains(char::is_control), "{error:?}");
    }

    let text = conf.get("key").unwrap().to_ascii_lowercase();
    let bytes = SIZE_UNITS.iter().find_map(|(units, power)| {
        units.iter().find_map(|unit| number_before(unit, &text)).map(|number| number << power)
    });
    let bytes = bytes.filter(|bytes| *bytes <= i64::MAX as u128);
    assert_eq!(size.ok().flatten().map(u128::from), bytes);

    let magnitude = text.strip_prefix('-');
    let seconds = TIME_UNITS.iter().find_map(|(unit, micros)| {
        let seconds = number_before(unit, magnitude.unwrap_or(&text))? * micros / 1_000_000;
        Some(if magnitude.is_some() { 0 } else { seconds.min(u64::MAX.into()) })
    });
    assert_eq!(duration.ok().flatten().map(|time| time.as_secs().into()), seconds);
}

fn number_before(unit: &str, text: &str) -> Option<u128> {
    let digits = text.strip_suffix(unit).filter(|text| text.bytes().all(|b| b.is_ascii_digit()))?;
    // Spark reads the number as a Java long.
    digits.parse::<i64>().ok()?.try_into().ok()
}

fn seeds() -> Vec<Vec<u8>> {
    let units = SIZE_UNITS.iter().flat_map(|(units, _)| *units);
    let units = units.chain(TIME_UNITS.iter().map(|(unit, _)| unit));
    let texts = units.flat_map(|unit| [format!("120{unit}"), format!(" -{}{unit}", i64::MAX)]);
    texts.map(String::into_bytes).collect()
}

const SIZE_UNITS: [(&[&str], u32); 6] = [
    (&["", "b"], 0),
    (&["k", "kb", "ki", "kib"], 10),
    (&["m", "mb", "mi", "mib"], 20),
    (&["g", "gb", "gi", "gib"], 30),
    (&["t", "tb", "ti", "tib"], 40),
    (&["p", "pb", "pi", "pib"], 50),
];

/// In microseconds.
const TIME_UNITS: [(&str, u128); 8] = [
    ("us", 1),
    ("ms", 1000),
    ("", 1_000_000),
    ("s", 1_000_000),
    ("m", 60_000_000),
    ("min", 60_000_000),
    ("h", 3_600_000_000),
    ("d", 86_400_000_000),
];
