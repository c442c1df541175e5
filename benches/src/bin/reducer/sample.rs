//! One timed fetch, and what Linux knows of the processes in it.

use std::fs;

use anyhow::{Context, ensure};
use emberwire_interop::Process;

use crate::job::Job;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    /// Blocks a second.
    pub(crate) rate: f64,
    /// The reducer's, in seconds.
    pub(crate) cpu_per_block: f64,
    /// How many cores the service kept busy.
    pub(crate) service_cores: f64,
}

impl Sample {
    pub(crate) fn take(reducer: &mut Process, service: &Process, job: Job) -> anyhow::Result<Self> {
        let before = [cpu_seconds(reducer)?, cpu_seconds(service)?];
        reducer.send_line(&job.to_string())?;
        let line = reducer.read_line()?;
        let (bytes, nanoseconds) = line.split_once(' ').context("expected two numbers")?;
        ensure!(bytes.parse() == Ok(job.count() * job.size as u64), "{bytes} bytes for {job:?}");
        let (blocks, seconds) = (job.count() as f64, nanoseconds.parse::<f64>()? / 1e9);
        Ok(Self {
            rate: blocks / seconds,
            cpu_per_block: (cpu_seconds(reducer)? - before[0]) / blocks,
            service_cores: (cpu_seconds(service)? - before[1]) / seconds,
        })
    }
}

/// The most bytes that a process has had resident.
pub(crate) fn peak(process: &Process) -> anyhow::Result<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(kib.context("the kernel reports no peak")?.trim().parse::<u64>()? << 10)
}

/// Fields 14 and 15 of `stat`, which count hundredths of a second. The second field ends in `)`.
fn cpu_seconds(process: &Process) -> anyhow::Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.id()))?;
    let times = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2);
    Ok(times.map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
}
