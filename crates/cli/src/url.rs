//! The URLs of `get` and `put`.

use std::str::FromStr;

use anyhow::Context;
use emberwire::Address;
use percent_encoding::percent_decode_str;

/// `spark://HOST:PORT/PATH`, the form in which a Spark driver publishes its files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Url {
    pub(crate) address: Address,
    /// Percent-decoded, without the slash that follows the port.
    pub(crate) path: String,
}

impl FromStr for Url {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let host = text.find(":/").map_or(0, |colon| colon + "://".len());
        let slash = text.get(host..).and_then(|rest| rest.find('/')).map(|slash| host + slash);
        let (address, path) = slash
            .map(|slash| (&text[..slash], &text[slash + 1..]))
            .filter(|(_, path)| !path.is_empty())
            .context("expected spark://HOST:PORT/PATH")?;
        let path = percent_decode_str(path)
            .decode_utf8()
            .context("the path is not UTF-8 once percent-decoded; write a literal % as %25")?;
        Ok(Self { address: address.parse()?, path: path.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_is_percent_decoded() {
        for text in ["spark://[::1]:9/jars/a%20b+%C3%A9.jar", "[::1]:9/jars/a b+é.jar"] {
            let url = Url { address: Address::new("::1", 9), path: "jars/a b+é.jar".into() };
            assert_eq!(text.parse::<Url>().unwrap(), url);
        }
    }

    #[test]
    fn a_bad_url_names_the_cause() {
        for (text, cause) in [
            ("spark://node:1/%FF", "UTF-8"),
            ("spark://node:1/", "PATH"),
            ("spark://node:1", "PATH"),
            ("x:/é", "PATH"),
            ("spark://node/file", "HOST:PORT"),
            ("http://node:1/file", "scheme"),
        ] {
            let error = text.parse::<Url>().unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
