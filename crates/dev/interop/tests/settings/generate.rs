//! Settings files and variables, written in every way that Spark reads.

use std::collections::BTreeMap;
use std::path::Path;

use fastrand::Rng;

/// The key whose value may be any text, and is shown as it is.
pub(crate) const FREE_TEXT: &str = "spark.emberwire.shuffle.stateDir";

pub(crate) struct Case {
    pub(crate) file: Vec<u8>,
    pub(crate) variables: BTreeMap<String, String>,
}

/// Key stores are named in `folder`, and the PEM files are those in `pem`.
pub(crate) fn case(seed: u64, folder: &Path, pem: &Path) -> Case {
    let case = Case { file: Vec::new(), variables: BTreeMap::new() };
    let mut rng = Rng::with_seed(seed);
    let daemon = if rng.bool() { "SPARK_SHUFFLE_OPTS" } else { "SPARK_WORKER_OPTS" };
    let mut writer = Writer { rng, case, daemon, references: 0 };
    writer.ordinary();
    match seed % 3 {
        0 => {}
        1 => writer.authentication(true),
        _ => {
            writer.authentication(false);
            writer.tls(folder, pem);
        }
    }
    writer.case
}

struct Writer {
    rng: Rng,
    case: Case,
    daemon: &'static str,
    references: usize,
}

impl Writer {
    fn ordinary(&mut self) {
        let durations = ["45", "2min", "1999ms", "1H", "0", "90s ", "3d"];
        for (key, values) in [
            ("spark.network.timeout", &durations[..]),
            ("spark.shuffle.io.connectionTimeout", &["-1s", "7m", "30"]),
            ("spark.network.auth.rpcTimeout", &durations),
            ("spark.shuffle.sasl.timeout", &durations),
            ("spark.shuffle.service.port", &["7447", "+7448", " 0"]),
            ("spark.shuffle.service.db.enabled", &["true", "FALSE", "false\n"]),
            ("spark.shuffle.service.index.cache.size", &["2048", "64K", "1gb", " 3MiB"]),
            ("spark.shuffle.maxChunksBeingTransferred", &["500", "9000000000"]),
            ("spark.shuffle.io.backLog", &["-1", "0", "8192"]),
            ("spark.shuffle.io.receiveBuffer", &["-1", "65536"]),
            ("spark.shuffle.io.sendBuffer", &["0", "+131072"]),
            ("spark.shuffle.io.enableTcpKeepAlive", &BOOLEANS),
            ("spark.shuffle.io.lazyFD", &BOOLEANS),
            // A server reads none of these.
            ("spark.shuffle.io.maxRetries", &["-1", "many"]),
            ("spark.shuffle.io.retryWait", &["1.5s"]),
            ("spark.shuffle.io.numConnectionsPerPeer", &["0"]),
            ("spark.shuffle.io.connectionCreationTimeout", &["never"]),
            ("spark.storage.memoryMapThreshold", &["2 m"]),
            ("spark.executorEnv.GRÖSSE", &["1"]),
        ] {
            self.perhaps(25, key, values);
        }
        if self.chance(2) {
            self.line("spark.authenticate\u{a0}true".into());
        }
        // Unescaped, so that it is the loaders that decide what it means.
        let raw = self.text(&RAW);
        self.line(format!("{FREE_TEXT} s{raw}"));
        if self.chance(30) {
            let quoted: String = (0..3).map(|_| self.pick(&OPTION_PARTS)).collect();
            self.option(format!("-D{FREE_TEXT}=s{quoted}"));
        }
    }

    fn authentication(&mut self, with_ciphers: bool) {
        self.perhaps(85, "spark.authenticate", &["true", "True", "true ", "false"]);
        self.secret(90, "spark.authenticate.secret");
        if self.chance(25) {
            let secret = self.text(&CHARACTERS);
            self.case.variables.insert("_SPARK_AUTH_SECRET".into(), secret);
        }
        let often = if with_ciphers { 60 } else { 5 };
        self.perhaps(often, "spark.network.crypto.enabled", &BOOLEANS);
        self.perhaps(often / 3, "spark.network.sasl.serverAlwaysEncrypt", &BOOLEANS);
        self.perhaps(often / 3, "spark.authenticate.enableSaslEncryption", &BOOLEANS);
        self.perhaps(40, "spark.network.crypto.saslFallback", &BOOLEANS);
        self.perhaps(40, "spark.network.crypto.authEngineVersion", &["1", "2"]);
        let ciphers = ["AES/GCM/NoPadding", "AES/CTR/NoPadding", "AES/GCM/NoPadding", "AES/CBC"];
        self.perhaps(40, "spark.network.crypto.cipher", &ciphers);
    }

    fn tls(&mut self, folder: &Path, pem: &Path) {
        self.perhaps(95, "spark.ssl.rpc.enabled", &["true", "TRUE"]);
        self.perhaps(70, "spark.ssl.enabled", &["true", "true", "false"]);
        for (prefix, often) in [("spark.ssl.", 70), ("spark.ssl.rpc.", 60)] {
            let key = |name| format!("{prefix}{name}");
            let inside = |name| format!("{}/{prefix}{name}", folder.display());
            self.perhaps(often + 15, &key("keyStore"), &[&inside("keys")]);
            self.secret(often, &key("keyStorePassword"));
            self.secret(30, &key("keyPassword"));
            self.secret(10, &format!("spark.hadoop.{prefix}keyPassword"));
            self.perhaps(30, &key("trustStore"), &[&inside("absent")]);
            self.perhaps(30, &key("protocol"), &["TLSv1.2", "TLSv1.3", "TLS", "TLSv1.1"]);
            let suites = ["TLS_AES_256_GCM_SHA384", "TLS_AES_128_GCM_SHA256", WEAK_SUITE];
            self.perhaps(20, &key("enabledAlgorithms"), &suites);
            if self.chance(12) {
                for (name, file) in [("privateKey", "leaf-key.pem"), ("certChain", "chain.pem")] {
                    self.perhaps(95, &key(name), &[&pem.join(file).display().to_string()]);
                }
            }
        }
        for name in ["_SPARK_SSL_RPC_KEY_STORE_PASSWORD", "_SPARK_SSL_RPC_KEY_PASSWORD"] {
            if self.chance(25) {
                let password = if self.chance(25) { " ".into() } else { self.text(&CHARACTERS) };
                self.case.variables.insert(name.into(), password);
            }
        }
    }

    fn secret(&mut self, percent: u8, key: &str) {
        let texts = [self.text(&CHARACTERS), self.text(&CHARACTERS)];
        self.perhaps(percent, key, &[&texts[0], &texts[1]]);
    }

    /// Sets `key` to one of `values`, and now and then to another somewhere else.
    fn perhaps(&mut self, percent: u8, key: &str, values: &[&str]) {
        let times = usize::from(self.chance(percent)) * (1 + usize::from(self.chance(20)));
        // Elsewhere a reference is seldom a value that Spark starts with.
        let is_expanded = ["spark.ssl", "spark.authenticate.secret", "spark.shuffle.service.port"]
            .iter()
            .any(|start| key.starts_with(start) && !key.ends_with(".enabled"));
        // Hadoop has references of its own.
        let percent = match key {
            _ if key.starts_with("spark.hadoop.") => 0,
            "spark.authenticate" | "spark.shuffle.service.db.enabled" => 30,
            _ if is_expanded => 30,
            _ => 1,
        };
        for _ in 0..times {
            let mut value = self.pick(values).to_owned();
            while self.chance(percent) {
                value = self.refer_to(value);
            }
            self.set(key, &value);
        }
    }

    fn refer_to(&mut self, value: String) -> String {
        self.references += 1;
        let name = format!("spark.value{}", self.references);
        match self.rng.u8(..10) {
            0..4 => {
                let name = format!("VALUE_{}", self.references);
                self.case.variables.insert(name.clone(), value);
                format!("${{env:{name}}}")
            }
            4..8 => {
                self.set(&name, &value);
                format!("${{{}{name}}}", self.pick(&["", "", "system:"]))
            }
            8 => {
                self.option(format!("-Dour.{name}={}", backslashed(&value)));
                format!("${{system:our.{name}}}")
            }
            _ => value + self.pick(&["${env:UNSET}", "${other:x}", "${ }", "${system:user.name}"]),
        }
    }

    fn set(&mut self, key: &str, value: &str) {
        if self.chance(25) {
            let value = match self.rng.u8(..3) {
                0 if !value.contains('\'') => format!("'{value}'"),
                1 => format!("\"{}\"", backslashed(value)),
                _ => backslashed(value),
            };
            return self.option(format!("-D{key}={value}"));
        }
        let indent = self.pick(&["", "", "  ", "\t"]);
        let separator = self.pick(&[" ", "   ", "=", " = ", ":", "\t", "\x0c: ", " \\\n  "]);
        let end = self.pick(&["", "", " ", "\t "]);
        let (key, value) = (self.escaped(key), self.escaped(value));
        self.line(format!("{indent}{key}{separator}{value}{end}"));
    }

    fn escaped(&mut self, text: &str) -> String {
        let mut escaped = String::new();
        for c in text.chars() {
            match c {
                '\\' => escaped += "\\\\",
                '\n' => escaped += "\\n",
                _ if self.chance(2) => {
                    let mut units = [0; 2];
                    escaped
                        .extend(c.encode_utf16(&mut units).iter().map(|u| format!("\\u{u:04X}")));
                }
                _ if self.chance(1) => escaped += &format!("\\\r\n\t{c}"),
                _ => escaped.push(c),
            }
        }
        escaped
    }

    fn line(&mut self, line: String) {
        if self.chance(30) {
            let noise = self.pick(&NOISE);
            self.case.file.extend(noise.iter().chain(b"\n"));
        }
        let end = self.pick(&["\n", "\n", "\r\n", "\r", "\n\n"]);
        self.case.file.extend((line + end).bytes());
    }

    fn option(&mut self, word: String) {
        let variable = self.pick(&["SPARK_DAEMON_JAVA_OPTS", self.daemon]);
        let gap = self.pick(&[" ", "\n  ", " -XX:+UseG1GC\t", " #old "]);
        *self.case.variables.entry(variable.into()).or_default() += &(word + gap);
    }

    fn text(&mut self, parts: &[&str]) -> String {
        (0..self.rng.u8(1..9)).map(|_| self.pick(parts)).collect()
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }
}

fn backslashed(text: &str) -> String {
    let escape = |c: char| (!c.is_alphanumeric() && c <= '\u{ffff}').then_some('\\');
    text.chars().flat_map(|c| escape(c).into_iter().chain([c])).collect()
}

pub(crate) const WEAK_SUITE: &str = "TLS_RSA_WITH_AES_128_CBC_SHA";

const BOOLEANS: [&str; 9] =
    ["true", "true", "true", "TRUE", "True", "false", "false", "False", "yes"];

const CHARACTERS: [&str; 20] = [
    "a", "Z", "7", "word", "b", " ", "\t", "\n", "\u{a0}", "\u{3000}", "é", "€", "\\", "'", "\"",
    "#", "=", ":", "$", "!",
];

const RAW: [&str; 24] = [
    "x",
    "y",
    " ",
    "\t",
    "\x0c",
    "\x01",
    "\u{a0}",
    "\u{85}",
    "\u{2028}",
    "é",
    "😀",
    "#",
    "=",
    "\"",
    "\\",
    "\\\\",
    "\\ ",
    "\\n",
    "\\r",
    "\\\n  ",
    "\\\r\n\u{a0}",
    "\\u0020",
    "\\ud83d\\ude00",
    "\\ud83d",
];

const OPTION_PARTS: [&str; 8] =
    ["x", "#", "=", "\"a\\b $c\"", "'a\\b \"'", "\\\n", "\u{a0}", "\u{2003}"];

const NOISE: [&[u8]; 10] = [
    b"# was C:\\users\\someone",
    b"  ! a comment does not go on \\",
    b"# spark.authenticate true",
    b"# Gr\xf6\xdfe",
    b"spark.app.name caf\xe9",
    b"spark.app.tags a,\\",
    b"\\",
    b"\\\n# \\u",
    b"log4j.rootCategory=INFO",
    b" \t\x0c",
];
