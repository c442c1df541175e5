//! The Java program that stands between this binary and RocksDB or LevelDB.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use anyhow::{Context, anyhow, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use emberwire::shuffle::SparkRecords;

use crate::exit;

#[derive(Debug, clap::Args)]
pub(in crate::commands::shuffle) struct JavaArgs {
    /// The jars with Spark's RocksDB or LevelDB, and emberwire-yarn.jar unless Java is a JDK of
    /// version 11 or later [default: $SPARK_HOME/jars/*]
    #[arg(long, value_name = "JARS")]
    class_path: Option<OsString>,

    /// The Java to run them with [default: $JAVA_HOME/bin/java, else java]
    #[arg(long, value_name = "PROGRAM")]
    java: Option<PathBuf>,
}

#[derive(Debug)]
pub(super) struct Tool {
    java: PathBuf,
    class_path: OsString,
    /// Whether the class path has the program. If not, Java is given its source.
    compiled: bool,
}

impl Tool {
    pub(super) fn find(args: &JavaArgs) -> anyhow::Result<Self> {
        let below = |variable, path| {
            env::var_os(variable).filter(|home| !home.is_empty()).map(|h| Path::new(&h).join(path))
        };
        let class_path = args.class_path.clone().or(below("SPARK_HOME", "jars/*").map(Into::into));
        let class_path = class_path.ok_or_else(|| {
            exit::usage(anyhow!("give Spark's jars by --class-path or SPARK_HOME"))
        })?;
        let java = args.java.clone().or(below("JAVA_HOME", "bin/java")).unwrap_or("java".into());
        let mut tool = Self { java, class_path, compiled: false };
        let probe = tool.command().arg(CLASS).output();
        let probe = probe.with_context(|| format!("cannot run {}", tool.java.display()))?;
        tool.compiled = probe.status.success();
        Ok(tool)
    }

    /// Reads a store, which may change it. Its parent must be a private folder.
    pub(super) fn dump(&self, store: &Path) -> anyhow::Result<SparkRecords> {
        let decode = |word| String::from_utf8(BASE64_STANDARD.decode(word).ok()?).ok();
        let lines = self.run("dump", store, "")?;
        let records = lines.lines().map(|line| {
            let (key, value) = line.split_once('\t')?;
            Some((decode(key)?, decode(value)?))
        });
        records.collect::<Option<_>>().context("it holds a record that is not text")
    }

    /// Makes a new store. Its parent must be a private folder.
    pub(super) fn build(&self, store: &Path, records: &SparkRecords) -> anyhow::Result<()> {
        let encode = |word| BASE64_STANDARD.encode(word);
        let lines =
            records.iter().map(|(key, value)| format!("{}\t{}\n", encode(key), encode(value)));
        self.run("build", store, &lines.collect::<String>()).map(drop)
    }

    fn run(&self, verb: &str, store: &Path, input: &str) -> anyhow::Result<String> {
        let (mut command, folder) = (self.command(), store.with_file_name(""));
        // The libraries unpack themselves there.
        command.arg(OsString::from_iter(["-Djava.io.tmpdir=".as_ref(), folder.as_os_str()]));
        if self.compiled {
            command.arg(CLASS);
        } else {
            let source = folder.join(CLASS).with_extension("java");
            fs::write(&source, SOURCE).with_context(|| format!("cannot write {source:?}"))?;
            command.arg(source);
        }
        command.arg(verb).arg(store);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn()?;
        let mut stdin = child.stdin.take().expect("piped above");
        let output = thread::scope(|scope| {
            // A program that stops reading has failed, and says why.
            scope.spawn(move || stdin.write_all(input.as_bytes()));
            child.wait_with_output()
        })?;

        let errors = String::from_utf8_lossy(&output.stderr);
        let reason = errors.lines().last().unwrap_or_default();
        match output.status.code() {
            Some(0) => Ok(String::from_utf8_lossy(&output.stdout).into()),
            Some(EXIT_FAILED) => bail!("{reason}"),
            Some(EXIT_NO_LIBRARY) => {
                bail!("the class path lacks Spark's library for it ({reason})")
            }
            _ if self.compiled => bail!("Java failed ({}): {reason}", output.status),
            _ => bail!(
                "Java failed ({}): {reason}; without emberwire-yarn.jar on the class path, a JDK \
                 of version 11 or later and the jars of Spark 3.2 or later are needed",
                output.status
            ),
        }
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.java);
        command.args(["-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp"]).arg(&self.class_path);
        command
    }
}

const CLASS: &str = "EmberwireSparkStore";
const SOURCE: &str = include_str!("EmberwireSparkStore.java");
const EXIT_FAILED: i32 = 3;
const EXIT_NO_LIBRARY: i32 = 4;
