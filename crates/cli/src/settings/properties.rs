//! Properties files, read as Spark reads them: UTF-8, with values trimmed.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use emberwire::SparkConf;
use java_properties::{LineContent, PropertiesIter};

pub(super) fn read(path: &Path) -> anyhow::Result<SparkConf> {
    File::open(path)
        .map_err(anyhow::Error::from)
        .and_then(parse)
        .with_context(|| format!("cannot read the properties file {}", path.display()))
}

fn parse(file: impl Read) -> anyhow::Result<SparkConf> {
    // Without a final line break, the parser drops a last line that ends in a backslash.
    let lines = PropertiesIter::new_with_encoding(file.chain(&b"\n"[..]), encoding_rs::UTF_8);
    let mut values = SparkConf::new();
    for line in lines {
        let line = line?;
        let number = line.line_number();
        let LineContent::KVPair(key, value) = line.consume_content() else { continue };
        // A key that only looks right would leave its setting, perhaps authentication, at the
        // default. The key is not quoted, because its value may have run into it.
        let key = key.trim();
        ensure!(
            key.chars().all(|c| c.is_ascii_graphic()) || !key.contains("spark."),
            "line {number}: the key holds an invisible or non-ASCII character; retype it"
        );
        if key.starts_with("spark.") {
            values.set(key, value);
        } else if !key.is_empty() {
            tracing::warn!("ignoring line {number} of the properties file: not a spark.* key");
        }
    }
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_way_a_file_was_saved_changes_no_setting() {
        let expected = SparkConf::from_iter([("spark.a", "true"), ("spark.b", "é x")]);
        for text in [
            "spark.a true\nspark.b é x\n",
            "\u{feff}spark.a=true\r\nspark.b=é x\r\n",
            "# note\r\r  spark.a\t: true \t\rspark.b = \\u00e9 x\u{a0}",
            "spark.a false\nother 1\nspark.a true\nspark.b é \\\n   x\\",
        ] {
            assert_eq!(parse(text.as_bytes()).unwrap(), expected, "{text:?}");
        }
    }

    #[test]
    fn a_key_that_only_looks_right_is_refused_without_its_value() {
        for text in ["\nspark.secret\u{a0}hunter2", "spark.a 1\n\u{feff}spark.secret hunter2"] {
            let error = parse(text.as_bytes()).unwrap_err().to_string();
            assert!(error.starts_with("line 2:") && !error.contains("hunter2"), "{error}");
        }
    }
}
