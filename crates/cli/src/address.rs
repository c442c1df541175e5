//! Addresses as they are typed: `HOST:PORT` and `spark://HOST:PORT/PATH`.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

/// `HOST:PORT`, optionally after `spark://`. An IPv6 host is in brackets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    /// A name or an IP address, without brackets.
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = without_scheme(text.trim())?;
        let text = text.strip_suffix('/').unwrap_or(text);
        let (host, port) = text
            .rsplit_once(':')
            .filter(|(host, port)| !host.is_empty() && !port.ends_with(']'))
            .ok_or("expected HOST:PORT, such as 127.0.0.1:7337")?;
        let port = port.parse().map_err(|_| format!("{port:?} is not a port from 0 to 65535"))?;
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(literal) => {
                let unscoped = literal.split_once('%').map_or(literal, |(ip, _zone)| ip);
                unscoped
                    .parse::<Ipv6Addr>()
                    .map_err(|_| format!("{literal:?} is not an IPv6 address"))?;
                literal
            }
            None if host.contains(':') => {
                return Err("put an IPv6 address in brackets, as in [::1]:7337".into());
            }
            None => host,
        };
        Ok(Self { host: host.into(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

/// `spark://HOST:PORT/PATH`, the form in which a Spark driver publishes its files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Url {
    pub(crate) address: Address,
    /// Percent-decoded, without the slash that follows the port.
    pub(crate) path: String,
}

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (address, path) = without_scheme(text)?
            .split_once('/')
            .filter(|(_, path)| !path.is_empty())
            .ok_or("expected spark://HOST:PORT/PATH")?;
        let path = percent_decode_str(path)
            .decode_utf8()
            .map_err(|_| "the path is not UTF-8 once percent-decoded; write a literal % as %25")?;
        Ok(Self { address: address.parse()?, path: path.into() })
    }
}

fn without_scheme(text: &str) -> Result<&str, String> {
    match text.split_once("://") {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("spark") => Ok(rest),
        Some((scheme, _)) if !scheme.contains('/') => {
            Err(format!("the scheme must be spark://, not {scheme}://"))
        }
        _ => Ok(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses() {
        for (text, host, shown) in [
            ("node-1:7337", "node-1", "node-1:7337"),
            ("spark://10.0.0.1:1/", "10.0.0.1", "10.0.0.1:1"),
            ("SPARK://[::1]:65535", "::1", "[::1]:65535"),
            ("[fe80::1%2]:0", "fe80::1%2", "[fe80::1%2]:0"),
        ] {
            let address: Address = text.parse().unwrap();
            assert_eq!((address.host.as_str(), address.to_string().as_str()), (host, shown));
        }
    }

    #[test]
    fn bad_addresses_name_the_cause() {
        for (text, cause) in [
            ("node", "HOST:PORT"),
            (":1", "HOST:PORT"),
            ("[::1]", "HOST:PORT"),
            ("node:65536", "not a port"),
            ("::1:7337", "brackets"),
            ("[node]:1", "not an IPv6"),
            ("http://node:1", "scheme"),
        ] {
            let error = text.parse::<Address>().unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn paths_are_percent_decoded() {
        let url: Url = "spark://[::1]:9/jars/a%20b+%C3%A9.jar".parse().unwrap();
        assert_eq!((url.address.port, url.path.as_str()), (9, "jars/a b+é.jar"));
        assert!("spark://node:1/%FF".parse::<Url>().unwrap_err().contains("UTF-8"));
        assert!("spark://node:1/".parse::<Url>().unwrap_err().contains("PATH"));
    }
}
