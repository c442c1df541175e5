//! What Linux knows about the machine, and about a process that the harness started.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Context;
use emberwire_interop::run;

/// The CPU time that a process has used.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cpu {
    total: Duration,
    compiling: Duration,
}

impl Cpu {
    pub(crate) fn of(pid: u32) -> anyhow::Result<Self> {
        let threads = fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
        let compiling = threads.filter_map(|thread| compiler_time(&thread.path())).sum();
        Ok(Self { total: cpu_clock(pid)?, compiling })
    }

    /// The time that a JVM has spent in its JIT compilers since `earlier`.
    pub(crate) fn compiling_since(self, earlier: Self) -> Duration {
        // A compiler thread that ends takes its time with it.
        self.compiling.saturating_sub(earlier.compiling)
    }

    /// All other time since `earlier`.
    pub(crate) fn working_since(self, earlier: Self) -> Duration {
        (self.total - earlier.total).saturating_sub(self.compiling_since(earlier))
    }
}

pub(crate) fn resident_mib(pid: u32) -> anyhow::Result<f64> {
    mib(&format!("/proc/{pid}/status"), "VmRSS")
}

/// The most that was resident since [`reset_peak`].
pub(crate) fn peak_mib(pid: u32) -> anyhow::Result<f64> {
    mib(&format!("/proc/{pid}/status"), "VmHWM")
}

pub(crate) fn reset_peak(pid: u32) -> anyhow::Result<()> {
    fs::write(format!("/proc/{pid}/clear_refs"), "5").context("cannot reset the peak of memory")
}

pub(crate) fn limit_descriptors(pid: u32, limit: u32) -> anyhow::Result<()> {
    let limits = [format!("--pid={pid}"), format!("--nofile={limit}")];
    run(Command::new("prlimit").args(limits)).map(drop)
}

/// With the file system of the `folder` that is served.
pub(crate) fn describe_machine(folder: &Path) -> anyhow::Result<String> {
    let model = field("/proc/cpuinfo", "model name");
    let file_system = run(Command::new("findmnt").args(["-fno", "FSTYPE", "-T"]).arg(folder))?;
    Ok(format!(
        "{} cores of {}, {:.0} GiB of memory, Linux {}, {}",
        std::thread::available_parallelism()?,
        model.as_deref().unwrap_or(std::env::consts::ARCH),
        mib("/proc/meminfo", "MemTotal")? / 1024.0,
        fs::read_to_string("/proc/sys/kernel/osrelease")?.split(['-', '\n']).next().unwrap_or(""),
        file_system.trim(),
    ))
}

/// HotSpot's threads are `C1 CompilerThread0` and so on, which Linux cuts to 15 characters.
fn compiler_time(thread: &Path) -> Option<Duration> {
    fs::read_to_string(thread.join("comm")).ok().filter(|name| name.contains("CompilerThre"))?;
    let statistics = fs::read_to_string(thread.join("schedstat")).ok()?;
    Some(Duration::from_nanos(statistics.split(' ').next()?.parse().ok()?))
}

/// Finer than the hundredths of a second in `/proc`, and it counts threads that have ended.
#[cfg(target_os = "linux")]
fn cpu_clock(pid: u32) -> anyhow::Result<Duration> {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid.cast_signed()))?;
    Ok(clock.now()?.into())
}

#[cfg(not(target_os = "linux"))]
fn cpu_clock(_: u32) -> anyhow::Result<Duration> {
    anyhow::bail!("the comparison needs Linux")
}

fn mib(path: &str, name: &str) -> anyhow::Result<f64> {
    Ok(field(path, name)?.trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}

fn field(path: &str, name: &str) -> anyhow::Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.split_once(':'));
    Ok(value.with_context(|| format!("{path} has no {name}"))?.1.trim().into())
}
