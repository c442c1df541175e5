//! The ways in which a cluster can be secured.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use emberwire_interop::run;

pub(crate) type Conf = Vec<(String, String)>;

pub(crate) struct Mode {
    pub(crate) name: &'static str,
    pub(crate) server: Conf,
    pub(crate) client: Conf,
    /// Our end then requires encryption, so that a silent fallback cannot pass.
    pub(crate) encrypted: bool,
    /// The first major version of Spark that has it.
    pub(crate) since: u32,
}

/// Every mode. The keys for TLS are made in `keys`.
pub(crate) fn all(keys: &Path) -> Result<Vec<Mode>> {
    // As long as those that Spark generates, which is past one line of Base64.
    let secret = "0123456789abcdef".repeat(4);
    let sasl = under("spark.", &[("authenticate", "true"), ("authenticate.secret", &secret)]);
    let sealed = join(&sasl, "spark.authenticate.", &[("enableSaslEncryption", "true")]);
    let always = join(&sealed, "spark.network.sasl.", &[("serverAlwaysEncrypt", "true")]);
    let lenient = join(&sasl, CRYPTO, &[("enabled", "true")]);
    let aes = |cipher, version| {
        let settings =
            [("cipher", cipher), ("authEngineVersion", version), ("saslFallback", "false")];
        join(&lenient, CRYPTO, &settings)
    };

    make_keys(keys)?;
    let path = |name| keys.join(name).display().to_string();
    let stores = under(
        TLS,
        &[
            ("enabled", "true"),
            ("keyStore", &path("key.p12")),
            ("keyStorePassword", PASSWORD),
            ("keyPassword", PASSWORD),
            ("trustStore", &path("trust.p12")),
            ("trustStorePassword", PASSWORD),
        ],
    );
    let pem = under(
        TLS,
        &[
            ("enabled", "true"),
            ("openSslEnabled", "true"),
            ("privateKey", &path("key.pem")),
            ("certChain", &path("cert.pem")),
        ],
    );

    let plain = |name, server: &Conf, client: &Conf| Mode {
        name,
        server: server.clone(),
        client: client.clone(),
        encrypted: false,
        since: 3,
    };
    let cipher = |name, conf: Conf| Mode { encrypted: true, ..plain(name, &conf, &conf) };
    let tls = |name, conf| Mode { since: 4, ..cipher(name, conf) };
    Ok(vec![
        plain("no authentication", &Conf::new(), &Conf::new()),
        plain("SASL", &sasl, &sasl),
        plain("the server falls back to SASL", &lenient, &sasl),
        plain("the client falls back to SASL", &sasl, &lenient),
        cipher("SASL with encryption", always),
        cipher("AES-CTR, engine 1", aes("AES/CTR/NoPadding", "1")),
        cipher("AES-CTR, engine 2", aes("AES/CTR/NoPadding", "2")),
        cipher("AES-GCM, engine 1", aes("AES/GCM/NoPadding", "1")),
        cipher("AES-GCM, engine 2", aes("AES/GCM/NoPadding", "2")),
        tls("TLS 1.2 from key stores", join(&stores, TLS, &[("protocol", "TLSv1.2")])),
        tls("TLS 1.3 from key stores, with SASL", [stores, sasl].concat()),
        tls("TLS 1.3 from PEM files", pem),
    ])
}

fn under(prefix: &str, settings: &[(&str, &str)]) -> Conf {
    settings.iter().map(|(key, value)| (format!("{prefix}{key}"), value.to_string())).collect()
}

fn join(base: &Conf, prefix: &str, settings: &[(&str, &str)]) -> Conf {
    [base.clone(), under(prefix, settings)].concat()
}

/// Uses the tools that an operator would.
fn make_keys(folder: &Path) -> Result<()> {
    for line in [
        "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=localhost \
         -keyout key.pem -out cert.pem",
        &format!(
            "openssl pkcs12 -export -inkey key.pem -in cert.pem -out key.p12 -passout pass:{PASSWORD}"
        ),
        &format!(
            "keytool -importcert -noprompt -file cert.pem -keystore trust.p12 -storepass {PASSWORD}"
        ),
    ] {
        let words: Vec<_> = line.split_whitespace().collect();
        run(Command::new(words[0]).args(&words[1..]).current_dir(folder))?;
    }
    Ok(())
}

const CRYPTO: &str = "spark.network.crypto.";
const TLS: &str = "spark.ssl.rpc.";
const PASSWORD: &str = "for-tests-only";
