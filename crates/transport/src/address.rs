use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};
use std::str::FromStr;

use crate::error::{Error, ErrorKind};

/// A host and a port. The host is a name or an IP address, and is resolved at each connect.
///
/// It parses from `host:port` or `[::1]:port`, either of which may start with `spark://`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    host: String,
    port: u16,
}

impl Address {
    /// An address from its parts. An IPv6 host has no brackets.
    pub fn new(host: impl Into<String>, port: u16) -> Self {
        Self { host: host.into(), port }
    }

    /// The host, without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port.
    pub fn port(&self) -> u16 {
        self.port
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let invalid = |reason| Error::new(ErrorKind::InvalidInput, &text.into(), reason);
        let rest = match text.trim().split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("spark") => rest,
            Some(_) => return Err(invalid("the only scheme is spark://")),
            None => text.trim(),
        };
        let rest = rest.strip_suffix('/').unwrap_or(rest);
        let (host, port) = rest.rsplit_once(':').ok_or_else(|| invalid("expected HOST:PORT"))?;
        let port = port.parse().map_err(|_| invalid("the port must be a number up to 65535"))?;
        match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(literal) => match literal.split('%').next().map(Ipv6Addr::from_str) {
                Some(Ok(_)) => Ok(Self::new(literal, port)),
                _ => Err(invalid("the part in brackets is not an IPv6 address")),
            },
            None if host.contains(':') => {
                Err(invalid("an IPv6 address needs brackets: [::1]:7337"))
            }
            None if host.is_empty() || host.contains(['/', '@', ' ']) => {
                Err(invalid("expected HOST:PORT"))
            }
            None => Ok(Self::new(host, port)),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        let host = match address {
            SocketAddr::V6(v6) if v6.scope_id() != 0 => format!("{}%{}", v6.ip(), v6.scope_id()),
            _ => address.ip().to_string(),
        };
        Self::new(host, address.port())
    }
}

/// Something that names an [`Address`]: text, a [`SocketAddr`], or a host and a port.
pub trait ToAddress {
    /// The address.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] for text that does not parse.
    fn to_address(&self) -> Result<Address, Error>;
}

impl ToAddress for Address {
    fn to_address(&self) -> Result<Address, Error> {
        Ok(self.clone())
    }
}

impl ToAddress for SocketAddr {
    fn to_address(&self) -> Result<Address, Error> {
        Ok((*self).into())
    }
}

impl ToAddress for str {
    fn to_address(&self) -> Result<Address, Error> {
        self.parse()
    }
}

impl ToAddress for String {
    fn to_address(&self) -> Result<Address, Error> {
        self.parse()
    }
}

impl ToAddress for (&str, u16) {
    fn to_address(&self) -> Result<Address, Error> {
        Ok(Address::new(self.0, self.1))
    }
}

impl<T: ToAddress + ?Sized> ToAddress for &T {
    fn to_address(&self) -> Result<Address, Error> {
        T::to_address(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_names_literals_and_spark_urls() {
        for (text, host) in [
            ("a.b:7", "a.b"),
            (" SPARK://a.b:7/", "a.b"),
            ("spark://[::1]:7", "::1"),
            ("[fe80::1%2]:7", "fe80::1%2"),
        ] {
            let address: Address = text.parse().unwrap();
            assert_eq!(address, Address::new(host, 7));
            assert_eq!(address.to_string().parse::<Address>().unwrap(), address);
        }
        for text in ["", "a", ":7", "a:", "a:65536", "::1:7", "[a]:7", "http://a:7", "a:7/b"] {
            assert_eq!(text.parse::<Address>().unwrap_err().kind(), ErrorKind::InvalidInput);
        }
    }
}
