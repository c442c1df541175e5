//! Reads keys and certificates from PEM files and PKCS#12 stores.

use std::{fs, io};

use p12_keystore::{KeyStore, Pkcs12Archive, Pkcs12ImportPolicy};
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use zeroize::Zeroizing;

/// What a server proves itself with.
pub(super) struct Identity {
    /// The server's own certificate comes first.
    pub(super) chain: Vec<CertificateDer<'static>>,
    pub(super) key: PrivateKeyDer<'static>,
}

/// Every certificate in a PEM file.
pub(super) fn pem_certificates(path: &str) -> Result<Vec<CertificateDer<'static>>, FileError> {
    let text = read_text(path)?;
    non_empty(CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>()?)
}

/// The first private key in a PEM file. `password` is used only if the key is encrypted.
pub(super) fn pem_key(
    path: &str,
    password: Option<&str>,
) -> Result<PrivateKeyDer<'static>, FileError> {
    let text = read_text(path)?;
    if text.contains("Proc-Type: 4,ENCRYPTED") {
        return Err(FileError::KeyScheme);
    }
    if !text.contains(ENCRYPTED_LABEL) {
        return Ok(PrivateKeyDer::from_pem_slice(text.as_bytes())?);
    }
    // The PEM reader skips sections with this label, and does not look inside those it knows.
    let relabelled = text.replace(ENCRYPTED_LABEL, "PRIVATE KEY");
    let sealed = PrivatePkcs8KeyDer::from_pem_slice(relabelled.as_bytes())?;
    let key = EncryptedPrivateKeyInfoRef::try_from(sealed.secret_pkcs8_der())
        .map_err(|_| FileError::KeyScheme)?
        .decrypt(password.ok_or(FileError::KeyPassword)?)
        .map_err(|error| match error {
            pkcs8::Error::EncryptedPrivateKey(pkcs8::pkcs5::Error::NoPbes1CryptSupport) => {
                FileError::KeyScheme
            }
            _ => FileError::KeyPassword,
        })?;
    Ok(PrivatePkcs8KeyDer::from(key.as_bytes().to_vec()).into())
}

/// The first private key in a PKCS#12 store, with its chain.
pub(super) fn store_identity(path: &str, password: &str) -> Result<Identity, FileError> {
    let store = KeyStore::from_pkcs12(&read_store(path)?, password, Pkcs12ImportPolicy::Strict)?;
    let (_, entry) = store.private_key_chain().ok_or(FileError::NoKey)?;
    Ok(Identity {
        chain: entry.certs().iter().map(|cert| cert.as_der().to_vec().into()).collect(),
        key: PrivatePkcs8KeyDer::from(entry.key().as_der().to_vec()).into(),
    })
}

/// Every certificate in a PKCS#12 store.
pub(super) fn store_certificates(
    path: &str,
    password: &str,
) -> Result<Vec<CertificateDer<'static>>, FileError> {
    let store = Pkcs12Archive::from_pkcs12(&read_store(path)?, password)?;
    non_empty(store.certs.iter().map(|bag| bag.cert.as_der().to_vec().into()).collect())
}

/// Why a file is of no use. The caller names the file and its setting.
#[derive(Debug, thiserror::Error)]
pub(super) enum FileError {
    #[error("it cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("it is not valid PEM")]
    Pem,
    #[error("it holds no certificate")]
    NoCertificate,
    #[error("it holds no private key")]
    NoKey,
    #[error("the key is encrypted, and spark.ssl.rpc.privateKeyPassword is missing or wrong")]
    KeyPassword,
    #[error(
        "the key is encrypted in an unsupported way; convert it with \
         `openssl pkcs8 -topk8 -v2 aes-256-cbc -in OLD.pem -out NEW.pem`"
    )]
    KeyScheme,
    #[error(
        "it is a {0} store, and only PKCS#12 is supported; convert it with \
         `keytool -importkeystore -srckeystore OLD -destkeystore NEW.p12 -deststoretype PKCS12`"
    )]
    JavaStore(&'static str),
    #[error("its password is missing or wrong")]
    StorePassword,
    #[error("it is not a PKCS#12 store that opens with one password: {0}")]
    Store(p12_keystore::error::Error),
}

impl From<pem::Error> for FileError {
    fn from(error: pem::Error) -> Self {
        // The other errors quote the file, which may hold a key.
        if matches!(error, pem::Error::NoItemsFound) { Self::NoKey } else { Self::Pem }
    }
}

impl From<p12_keystore::error::Error> for FileError {
    fn from(error: p12_keystore::error::Error) -> Self {
        match error {
            p12_keystore::error::Error::MacError(_) => Self::StorePassword,
            other => Self::Store(other),
        }
    }
}

/// The file without a byte-order mark, indentation or carriage returns.
fn read_text(path: &str) -> Result<Zeroizing<String>, FileError> {
    let bytes = Zeroizing::new(fs::read(path)?);
    let text = str::from_utf8(&bytes).map_err(|_| FileError::Pem)?;
    let lines: Vec<_> =
        text.lines().map(|line| line.trim_start_matches('\u{feff}').trim()).collect();
    Ok(Zeroizing::new(lines.join("\n")))
}

fn read_store(path: &str) -> Result<Vec<u8>, FileError> {
    let bytes = fs::read(path)?;
    match bytes.first_chunk().map(|magic| u32::from_be_bytes(*magic)) {
        Some(0xFEED_FEED) => Err(FileError::JavaStore("JKS")),
        Some(0xCECE_CECE) => Err(FileError::JavaStore("JCEKS")),
        _ => Ok(bytes),
    }
}

fn non_empty<T>(certificates: Vec<T>) -> Result<Vec<T>, FileError> {
    if certificates.is_empty() { Err(FileError::NoCertificate) } else { Ok(certificates) }
}

const ENCRYPTED_LABEL: &str = "ENCRYPTED PRIVATE KEY";
