//! The DIGEST-MD5 exchange (RFC 2831) with Spark's credentials. It does no I/O.

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use super::token::{Directives, lists, quote};
use crate::error::AuthError;
use crate::random::random;
use crate::secret::Secret;

/// A client that has answered the challenge, and awaits the server's proof.
pub(crate) struct Client {
    session: Session,
    rspauth: String,
}

impl Client {
    /// Answers `challenge`. As in Spark, `encrypt` is a demand either way, and no preference.
    pub(crate) fn respond(
        challenge: &[u8],
        secret: &Secret,
        encrypt: bool,
        cnonce: &str,
    ) -> Result<(Self, String), AuthError> {
        let challenge = Directives::parse(challenge, MAX_CHALLENGE)?;
        let nonce = challenge.require("nonce")?;
        if !challenge.require("algorithm")?.eq_ignore_ascii_case("md5-sess") {
            return Err(AuthError::Unexpected("algorithm"));
        }
        let qops = challenge.get("qop").unwrap_or(AUTH);
        let cipher = match (encrypt, lists(qops, AUTH), lists(qops, AUTH_CONF)) {
            (true, _, true) => Some(SaslCipher::choose(challenge.require("cipher")?)?),
            (true, _, false) => return Err(AuthError::EncryptionNotOffered),
            (false, true, _) => None,
            (false, false, true) => return Err(AuthError::EncryptionDemanded),
            (false, false, false) => return Err(AuthError::Unexpected("qop")),
        };

        let exchange = Exchange { username: USERNAME, nonce, cnonce, uri: DIGEST_URI, cipher };
        let session = exchange.session(secret);
        let mut token = format!(
            "charset=utf-8,username=\"{USERNAME}\",realm=\"{REALM}\",nonce={},nc={NONCE_COUNT},\
             cnonce={},digest-uri=\"{DIGEST_URI}\",maxbuf=65536,response={},qop={}",
            quote(nonce),
            quote(cnonce),
            exchange.proof(&session, CLIENT_METHOD),
            exchange.qop(),
        );
        if let Some(cipher) = cipher {
            token += &format!(",cipher=\"{}\"", cipher.name());
        }
        Ok((Self { rspauth: exchange.proof(&session, SERVER_METHOD), session }, token))
    }

    /// Checks that the server knows the secret too.
    pub(crate) fn finish(self, token: &[u8]) -> Result<Session, AuthError> {
        check_proof(Directives::parse(token, MAX_CHALLENGE)?.require("rspauth")?, &self.rspauth)?;
        Ok(self.session)
    }
}

/// A server's side of one exchange.
pub(crate) struct Server {
    pub(crate) nonce: String,
    pub(crate) offer: Offer,
}

/// Whether a server lets the client choose encryption.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Offer {
    Plain,
    Encrypted,
    Either,
}

impl Server {
    pub(crate) fn challenge(&self) -> String {
        format!(
            "realm=\"{REALM}\",nonce={},qop=\"{}\",charset=utf-8,cipher=\"3des,rc4\",\
             algorithm=md5-sess",
            quote(&self.nonce),
            match self.offer {
                Offer::Plain => AUTH,
                Offer::Encrypted => AUTH_CONF,
                Offer::Either => "auth-conf,auth",
            },
        )
    }

    /// Checks the client's response, and returns the token that proves the server in turn.
    pub(crate) fn verify(
        &self,
        response: &[u8],
        secret: &Secret,
    ) -> Result<(Session, String), AuthError> {
        let response = Directives::parse(response, MAX_RESPONSE)?;
        for (key, expected) in [("realm", REALM), ("nonce", &self.nonce), ("nc", NONCE_COUNT)] {
            if response.require(key)? != expected {
                return Err(AuthError::Unexpected(key));
            }
        }
        let uri = response.require("digest-uri")?;
        if !uri.eq_ignore_ascii_case(DIGEST_URI) {
            return Err(AuthError::Unexpected("digest-uri"));
        }
        let cipher = match response.get("qop").unwrap_or(AUTH) {
            AUTH if self.offer == Offer::Encrypted => return Err(AuthError::EncryptionDemanded),
            AUTH => None,
            AUTH_CONF if self.offer == Offer::Plain => return Err(AuthError::EncryptionNotOffered),
            AUTH_CONF => Some(SaslCipher::choose(response.require("cipher")?)?),
            _ => return Err(AuthError::Unexpected("qop")),
        };

        let (username, cnonce) = (response.require("username")?, response.require("cnonce")?);
        let exchange = Exchange { username, nonce: &self.nonce, cnonce, uri, cipher };
        let session = exchange.session(secret);
        check_proof(response.require("response")?, &exchange.proof(&session, CLIENT_METHOD))?;
        let token = format!("rspauth={}", exchange.proof(&session, SERVER_METHOD));
        Ok((session, token))
    }
}

/// What a successful exchange agrees on.
pub(crate) struct Session {
    /// The RFC's `H(A1)`, from which the proofs and all keys come.
    pub(crate) ha1: Zeroizing<[u8; 16]>,
    /// `None` if the connection stays in plaintext.
    pub(crate) cipher: Option<SaslCipher>,
}

/// The ciphers of `auth-conf`, without the RFC's three that have keys of 56 bits or fewer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SaslCipher {
    TripleDes,
    Rc4,
}

impl SaslCipher {
    fn choose(offered: &str) -> Result<Self, AuthError> {
        [Self::TripleDes, Self::Rc4]
            .into_iter()
            .find(|cipher| lists(offered, cipher.name()))
            .ok_or_else(|| AuthError::WeakCipher(offered.to_owned()))
    }

    fn name(self) -> &'static str {
        match self {
            Self::TripleDes => "3des",
            Self::Rc4 => "rc4",
        }
    }
}

/// The public values that both proofs cover.
struct Exchange<'a> {
    username: &'a str,
    nonce: &'a str,
    cnonce: &'a str,
    uri: &'a str,
    cipher: Option<SaslCipher>,
}

impl Exchange<'_> {
    fn session(&self, secret: &Secret) -> Session {
        let password = mime_base64(secret.as_bytes());
        let user = md5(&[self.username.as_bytes(), b":", REALM.as_bytes(), b":", &password]);
        let ha1 = md5(&[&*user, b":", self.nonce.as_bytes(), b":", self.cnonce.as_bytes()]);
        Session { ha1, cipher: self.cipher }
    }

    fn proof(&self, session: &Session, method: &str) -> String {
        let Self { nonce, cnonce, uri, .. } = self;
        let tail = if self.cipher.is_some() { ":00000000000000000000000000000000" } else { "" };
        let ha1 = Zeroizing::new(hex::encode(session.ha1.as_slice()));
        let ha2 = hex::encode(md5(&[format!("{method}:{uri}{tail}").as_bytes()]));
        let rest = format!(":{nonce}:{NONCE_COUNT}:{cnonce}:{}:{ha2}", self.qop());
        hex::encode(md5(&[ha1.as_bytes(), rest.as_bytes()]))
    }

    fn qop(&self) -> &'static str {
        if self.cipher.is_some() { AUTH_CONF } else { AUTH }
    }
}

/// A fresh nonce for either side.
pub(crate) fn nonce() -> String {
    BASE64_STANDARD.encode(random::<30>())
}

/// The hash of `parts` joined.
pub(super) fn md5(parts: &[&[u8]]) -> Zeroizing<[u8; 16]> {
    Zeroizing::new(parts.iter().fold(Md5::new(), Md5::chain_update).finalize().into())
}

/// Base64 as Netty writes it for Spark: a line feed between lines of 76 characters.
pub(super) fn mime_base64(bytes: &[u8]) -> Zeroizing<Vec<u8>> {
    let encoded = Zeroizing::new(BASE64_STANDARD.encode(bytes));
    Zeroizing::new(encoded.as_bytes().chunks(76).collect::<Vec<_>>().join(&b'\n'))
}

fn check_proof(received: &str, expected: &str) -> Result<(), AuthError> {
    let equal = bool::from(received.as_bytes().ct_eq(expected.as_bytes()));
    if equal { Ok(()) } else { Err(AuthError::WrongSecret) }
}

/// `sparkSaslUser` in Base64.
const USERNAME: &str = "c3BhcmtTYXNsVXNlcg==";
const REALM: &str = "default";
/// Spark gives the JDK a null protocol name, which it prints.
const DIGEST_URI: &str = "null/default";
const NONCE_COUNT: &str = "00000001";
const AUTH: &str = "auth";
const AUTH_CONF: &str = "auth-conf";
const CLIENT_METHOD: &str = "AUTHENTICATE";
const SERVER_METHOD: &str = "";
const MAX_CHALLENGE: usize = 2048;
pub(crate) const MAX_RESPONSE: usize = 4096;
