//! `cargo xtask fuzz`: builds the targets with coverage instrumentation, and runs libFuzzer.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, panic};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use emberwire_fuzz::{TARGET_VARIABLE, TARGETS, Target};

/// Fuzzes on stable Rust; needs a C++ compiler, except with --replay or --input
#[derive(Parser)]
#[command(bin_name = "cargo xtask fuzz")]
struct Args {
    /// What to fuzz [default: each in turn]
    #[arg(value_parser = PossibleValuesParser::new(TARGETS.iter().map(|target| target.name)))]
    target: Option<String>,

    /// How long to fuzz each target
    #[arg(long, value_name = "N", default_value_t = 60)]
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    seconds: i32,

    /// Only run the seeds, without instrumentation
    #[arg(long, conflicts_with = "seconds")]
    replay: bool,

    /// Only run this input, such as a finding, without instrumentation
    #[arg(long, value_name = "FILE", requires = "target", conflicts_with_all = ["seconds", "replay"])]
    input: Option<PathBuf>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let chosen = |target: &&Target| args.target.as_ref().is_none_or(|name| name == target.name);
    let mut targets = TARGETS.iter().filter(chosen);

    if let Some(path) = &args.input {
        let input = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        return targets.try_for_each(|target| replay(target, &[&input]));
    }
    if args.replay {
        return targets.try_for_each(|target| replay(target, &target.seeds()));
    }

    let package = env::var_os("CARGO_MANIFEST_DIR").context("run `cargo xtask fuzz`")?;
    let root = Path::new(&package).ancestors().nth(3).context("no workspace")?;
    let folder = root.join("target/fuzz");
    let harness = build(root, &folder)?;
    targets.try_for_each(|target| fuzz(target, &harness, &folder, args.seconds))
}

fn replay(target: &Target, inputs: &[impl AsRef<[u8]>]) -> Result<()> {
    for input in inputs.iter().map(AsRef::as_ref) {
        let passed = panic::catch_unwind(|| target.check(input)).is_ok();
        ensure!(passed, "{} failed on {}", target.name, hex::encode(input));
    }
    println!("{}: {} passed", target.name, inputs.len());
    Ok(())
}

/// Returns the instrumented binary.
fn build(root: &Path, folder: &Path) -> Result<PathBuf> {
    // libFuzzer is C++, and its build script would say much less about what is missing.
    let compiler = env::var_os("CXX").is_some() || Command::new("c++").arg("-v").output().is_ok();
    ensure!(compiler, "fuzzing needs a C++ compiler; on Debian or Ubuntu, install g++");

    // Naming the target keeps the flags away from build scripts and macros, which lack libFuzzer.
    let host = Command::new("rustc").args(["--print", "host-tuple"]).output()?.stdout;
    let host = str::from_utf8(&host)?.trim();
    let status = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
        .current_dir(root)
        .args(["build", "-p", "emberwire-fuzz", "--bin", "harness", "--features", "libfuzzer"])
        .args(["--config", "profile.dev.opt-level=1", "--config", "profile.dev.incremental=false"])
        .args(["--target", host, "--target-dir"])
        .arg(folder)
        .env("CARGO_ENCODED_RUSTFLAGS", INSTRUMENTATION.join("\x1f"))
        .status()
        .context("cannot run cargo")?;
    ensure!(status.success(), "the instrumented build failed");
    Ok(folder.join(host).join("debug/harness"))
}

fn fuzz(target: &Target, harness: &Path, folder: &Path, seconds: i32) -> Result<()> {
    let name = target.name;
    let (corpus, findings) = (folder.join("corpus").join(name), folder.join("findings").join(name));
    for folder in [&corpus, &findings] {
        fs::create_dir_all(folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
    }
    for (index, seed) in target.seeds().iter().enumerate() {
        fs::write(corpus.join(format!("seed-{index}")), seed).context("cannot write a seed")?;
    }

    eprintln!("== {name}");
    let status = Command::new(harness)
        .env(TARGET_VARIABLE, name)
        .args(LIBFUZZER_OPTIONS)
        .arg(format!("-max_total_time={seconds}"))
        .arg(format!("-artifact_prefix={}/", findings.display()))
        .arg(corpus)
        .status()
        .with_context(|| format!("cannot run {}", harness.display()))?;
    ensure!(
        status.success(),
        "{name} failed ({status}); repeat it with `cargo xtask fuzz {name} --input FILE`, where \
         FILE is in {}",
        findings.display()
    );
    Ok(())
}

/// LLVM's coverage counters and comparison hooks. Unlike sanitizers, they work on stable Rust.
const INSTRUMENTATION: [&str; 5] = [
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=3",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
];

/// The limit on resident memory catches leaks, which the cap on each input does not.
const LIBFUZZER_OPTIONS: [&str; 4] =
    ["-max_len=16384", "-rss_limit_mb=512", "-timeout=20", "-print_final_stats=1"];
