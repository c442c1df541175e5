//! A server and the client that measures it, each in a process of its own.
//!
//! Every client keeps to the steps of `emberwire bench --json --step`: it warms up, prints `ready`
//! and waits for a line; then it measures, prints JSON and waits for another. Both processes are
//! looked at while it waits.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};
use emberwire_interop::{Process, Server, Spark, conf_args};
use serde::Deserialize;
use tempfile::TempDir;

use crate::process::{self, Cpu};
use crate::results::{Family, Sample};
use crate::rows::{Limit, Row, Unit};
use crate::setup::Setup;

/// What all contenders share.
#[derive(Debug)]
pub(crate) struct Stage {
    pub(crate) programs: BTreeMap<Family, PathBuf>,
    pub(crate) spark: Option<Spark>,
    /// Served by every server. `emberwire bench` writes its files.
    pub(crate) folder: TempDir,
    pub(crate) file_mib: u16,
}

impl Stage {
    fn command(&self, family: Family) -> anyhow::Result<Command> {
        let program = self.programs.get(&family).with_context(|| format!("no {family} program"))?;
        let mut command = Command::new(program);
        command.env_remove("SPARK_HOME").env_remove("SPARK_CONF_DIR");
        command.env_remove("SPARK_LOCAL_DIRS").env_remove("LOCAL_DIRS");
        Ok(command)
    }

    fn spark(&self) -> anyhow::Result<&Spark> {
        self.spark.as_ref().context("Spark was left out")
    }
}

/// One way to run a family. Of several, the one that does best stands for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Variant {
    Emberwire,
    /// With this `spark.shuffle.io.mode`.
    Spark(&'static str),
    Bare {
        low_water_mark: bool,
    },
    Tonic,
}

impl Variant {
    pub(crate) fn family(self) -> Family {
        match self {
            Self::Emberwire => Family::Emberwire,
            Self::Spark(_) => Family::Spark,
            Self::Bare { .. } => Family::Bare,
            Self::Tonic => Family::Tonic,
        }
    }

    pub(crate) fn label(self) -> String {
        match self {
            Self::Spark(mode) => format!("Spark {mode}"),
            Self::Bare { low_water_mark: true } => "bare, lowat".into(),
            _ => self.family().to_string(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Contender<'a> {
    pub(crate) variant: Variant,
    /// The server's memory once it listens, before any connection.
    pub(crate) idle_mib: f64,
    stage: &'a Stage,
    conf: Vec<(String, String)>,
    server: Server,
    /// Spark's client, which stays warm from one measurement to the next.
    resident: Option<Process>,
}

impl<'a> Contender<'a> {
    pub(crate) fn start(stage: &'a Stage, setup: Setup, variant: Variant) -> anyhow::Result<Self> {
        let mut conf = setup.conf();
        if let Variant::Spark(mode) = variant {
            conf.push(("spark.shuffle.io.mode".into(), mode.into()));
        }
        let server = Server::start(&mut server_command(stage, setup, variant, &conf)?)?;
        let idle_mib = process::resident_mib(server.id())?;

        let mut resident = None;
        if variant.family() == Family::Spark && setup != Setup::Shuffle {
            let mut java = stage.spark()?.java(crate::root().join("benches/java"), "Bench")?;
            java.arg(stage.folder.path()).arg(server.address().port().to_string());
            java.args(conf.iter().map(|(key, value)| format!("{key}={value}")));
            resident = Some(Process::spawn(&mut java)?);
        }
        Ok(Self { variant, idle_mib, stage, conf, server, resident })
    }

    pub(crate) fn measure(
        &mut self,
        row: &Row,
        warmup: Duration,
        time: Duration,
    ) -> anyhow::Result<Sample> {
        let [warmup, time] = [warmup, time].map(|time| time.as_secs_f64().to_string());
        let server = self.server.id();
        process::reset_peak(server)?;
        let sample = match &mut self.resident {
            Some(client) => {
                process::reset_peak(client.id())?;
                client
                    .send_line(&format!("{} {} {warmup} {time}", row.workload, row.connections))?;
                observe(row, client, server)
            }
            None => {
                let mut client = Process::spawn(&mut self.client_command(row, &warmup, &time)?)?;
                observe(row, &mut client, server).and_then(|sample| {
                    ensure!(client.wait()?.success(), "the client failed:\n{}", client.log());
                    Ok(sample)
                })
            }
        };
        sample.with_context(|| {
            let (label, log) = (self.variant.label(), self.server.log());
            format!("{} failed on {label}; the server's log:\n{log}", row.name)
        })
    }

    fn client_command(&self, row: &Row, warmup: &str, time: &str) -> anyhow::Result<Command> {
        let (stage, address) = (self.stage, self.server.address().to_string());
        let family = match self.variant.family() {
            // The same block client measures both shuffle services.
            Family::Spark => Family::Emberwire,
            family => family,
        };
        let mut command = stage.command(family)?;
        match (family, row.limit) {
            (Family::Tonic, Some(Limit::Echo(depth))) => {
                command.args([&address, &depth.to_string(), warmup, time])
            }
            (Family::Bare, Some(Limit::Echo(depth))) => {
                command.args(["echo", &address, &depth.to_string(), warmup, time])
            }
            (Family::Bare, _) => {
                let len = fs::metadata(stage.folder.path().join(FILE))?.len().to_string();
                command.args(["download", &address, &len, warmup, time])
            }
            _ => command
                .args(["bench", &address, "--json", "--step", "--only", row.workload])
                .args(["--warmup", warmup, "--seconds", time, "--file", FILE])
                .args(["--connections", &row.connections.to_string()])
                .args(["--file-mib", &stage.file_mib.to_string(), "--dir"])
                .arg(stage.folder.path())
                .args(conf_args(&self.conf)),
        };
        Ok(command)
    }
}

fn server_command(
    stage: &Stage,
    setup: Setup,
    variant: Variant,
    conf: &[(String, String)],
) -> anyhow::Result<Command> {
    let folder: &Path = stage.folder.path();
    let mut command = match (variant, setup) {
        (Variant::Spark(_), Setup::Shuffle) => {
            stage.spark()?.java("shuffle", "JavaShuffleService")?
        }
        (Variant::Spark(_), _) => stage.spark()?.peer()?,
        _ => stage.command(variant.family())?,
    };
    let local_dir = conf_args(&[("spark.local.dir", folder.display().to_string())]);
    match (variant, setup) {
        (Variant::Tonic, _) => command.arg("serve"),
        (Variant::Bare { low_water_mark }, _) => {
            command.arg("serve").arg(folder.join(FILE)).args(low_water_mark.then_some("32768"))
        }
        (Variant::Spark(_), Setup::Shuffle) => command.args(local_dir),
        (Variant::Spark(_), _) => command.arg("server").arg(folder).arg("--allow-upload"),
        (Variant::Emberwire, Setup::Shuffle) => command.arg("shuffle-service").args(local_dir),
        (Variant::Emberwire, _) => command.arg("serve").arg(folder).arg("--allow-upload"),
    };
    if matches!(variant, Variant::Emberwire | Variant::Spark(_)) {
        command.args(["--bind", "127.0.0.1:0"]).args(conf_args(conf));
    }
    Ok(command)
}

/// A client's account of one measurement.
#[derive(Debug, Deserialize)]
struct Account {
    seconds: f64,
    ops: f64,
    bytes: f64,
    p50_us: Option<f64>,
    p99_us: Option<f64>,
    beside_mib_per_s: Option<f64>,
}

fn observe(row: &Row, client: &mut Process, server: u32) -> anyhow::Result<Sample> {
    let line = client.read_line()?;
    ensure!(line == "ready", "expected `ready`, got {line:?}");
    let before = (Cpu::of(server)?, Cpu::of(client.id())?);
    client.send_line("")?;
    let account: Account = serde_json::from_str(&client.read_line()?)?;
    let after = (Cpu::of(server)?, Cpu::of(client.id())?);

    let (done, cpu_scale) = match row.unit {
        Unit::Operations => (account.ops, 1e6),
        Unit::Bytes => (account.bytes / f64::from(1 << 20), 1024.0),
    };
    ensure!(done > 0.0 && account.seconds > 0.0, "nothing was measured");
    // The time that another connection took cannot be told from this one's.
    let cpu = |time: Duration| {
        account.beside_mib_per_s.is_none().then(|| time.as_secs_f64() * cpu_scale / done)
    };
    let compiling = after.0.compiling_since(before.0) + after.1.compiling_since(before.1);
    let sample = Sample {
        throughput: done / account.seconds,
        p50_us: account.p50_us,
        p99_us: account.p99_us,
        server_cpu: cpu(after.0.working_since(before.0)),
        client_cpu: cpu(after.1.working_since(before.1)),
        server_peak_mib: process::peak_mib(server)?,
        client_peak_mib: process::peak_mib(client.id())?,
        beside_mib_per_s: account.beside_mib_per_s,
        compiler_cores: compiling.as_secs_f64() / account.seconds,
    };
    client.send_line("")?;
    Ok(sample)
}

const FILE: &str = "big.bin";
