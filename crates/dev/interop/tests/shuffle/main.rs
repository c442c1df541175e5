//! Real Spark applications on our shuffle service, and our block client on Spark's.

mod changes;
mod client;
mod jobs;
mod merging;

type Conf = &'static [(&'static str, &'static str)];

const AUTHENTICATE: (&str, &str) = ("spark.authenticate", "true");
const SECRET: (&str, &str) = ("spark.authenticate.secret", "correct horse");
const MERGE: (&str, &str) = (
    "spark.shuffle.push.server.mergedShuffleFileManagerImpl",
    "org.apache.spark.network.shuffle.RemoteBlockPushResolver",
);

const PLAIN: Conf = &[];
const SASL: Conf = &[AUTHENTICATE, SECRET];
const AES_GCM: Conf = &[
    AUTHENTICATE,
    SECRET,
    ("spark.network.crypto.enabled", "true"),
    ("spark.network.crypto.cipher", "AES/GCM/NoPadding"),
    ("spark.network.crypto.saslFallback", "false"),
];
