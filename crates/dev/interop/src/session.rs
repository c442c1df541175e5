//! One JVM that plays many Spark clients and servers, since starting one takes seconds.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::ensure;

use crate::process::listening_address;
use crate::{Process, Spark};

/// The Java peer, taking orders. `java/peer/Probe.java` describes the probe contract.
///
/// Each `folder` holds the files that `java/peer/Checks.java` names.
#[derive(Debug)]
pub struct Session {
    process: Process,
}

impl Session {
    /// Starts the JVM.
    pub fn start(spark: &Spark) -> anyhow::Result<Self> {
        let mut peer = spark.peer()?;
        peer.arg("session").env("JDK_JAVA_OPTIONS", "-XX:+UseSerialGC -XX:TieredStopAtLevel=1");
        Ok(Self { process: Process::spawn(&mut peer)? })
    }

    /// Starts a Spark server of the probe contract, in place of the previous one.
    pub fn serve(
        &mut self,
        folder: &Path,
        conf: &[(String, String)],
    ) -> anyhow::Result<SocketAddr> {
        listening_address(&self.order("serve", folder, 0, conf)?)
    }

    /// Has Spark's client check a server of the `emberwire serve` contract.
    pub fn check_serve(
        &mut self,
        folder: &Path,
        port: u16,
        conf: &[(String, String)],
    ) -> anyhow::Result<()> {
        self.order("check-serve", folder, port, conf).map(drop)
    }

    /// Has Spark's client check a server of the probe contract, then ask to be checked by it.
    pub fn check_probe(
        &mut self,
        folder: &Path,
        port: u16,
        conf: &[(String, String)],
    ) -> anyhow::Result<()> {
        self.order("check-probe", folder, port, conf).map(drop)
    }

    fn order(
        &mut self,
        verb: &str,
        folder: &Path,
        port: u16,
        conf: &[(String, String)],
    ) -> anyhow::Result<String> {
        let mut words = vec![verb.into(), folder.display().to_string(), port.to_string()];
        words.extend(conf.iter().map(|(key, value)| format!("{key}={value}")));
        self.process.send_line(&words.join("\t"))?;
        let answer = self.process.read_line()?;
        ensure!(answer == "ok" || answer.starts_with("listening"), self.process.describe(&answer));
        Ok(answer)
    }
}
