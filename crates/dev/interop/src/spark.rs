//! Spark installations, taken from PyPI's `pyspark`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};

use crate::cache::{NO_PYTHON, folder_from_env};
use crate::{cache_dir, full, isolate, pip_install, run};

/// One installed version of Spark.
#[derive(Clone, Debug)]
pub struct Spark {
    version: String,
    home: PathBuf,
}

impl Spark {
    /// The versions that emberwire is tested against, newest first.
    pub const VERSIONS: [&str; 3] = ["4.3.0", "4.0.5", "3.5.10"];

    /// The newest version or, in a [`full`] run, all of them.
    pub fn under_test() -> anyhow::Result<Vec<Self>> {
        let count = if full() { Self::VERSIONS.len() } else { 1 };
        Self::VERSIONS[..count].iter().map(|version| Self::install(version)).collect()
    }

    /// The newest version.
    pub fn latest() -> anyhow::Result<Self> {
        Self::install(Self::VERSIONS[0])
    }

    /// Finds a version in `$SPARK_HOMES` or the cache, installing it there if it is absent.
    pub fn install(version: &str) -> anyhow::Result<Self> {
        let homes = match folder_from_env("SPARK_HOMES") {
            Some(homes) => homes,
            None => cache_dir()?.join("spark"),
        };
        let packages = homes.join(version);
        pip_install(&packages, &[&format!("pyspark=={version}")])?;
        let home = packages.join("pyspark");
        ensure!(home.join("jars").is_dir(), "{} holds no Spark; remove it", packages.display());
        Ok(Self { version: version.into(), home })
    }

    /// Fails, saying what to install, unless Java and Python can be run.
    pub fn check_tools() -> anyhow::Result<()> {
        for tool in ["java", "javac"] {
            run(Command::new(tool).arg("--version")).context(crate::java::NO_JAVA)?;
        }
        run(Command::new("python3").arg("--version")).context(NO_PYTHON).map(drop)
    }

    /// The version, such as `4.3.0`.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Whether this is version `major.minor` or later.
    pub fn at_least(&self, major: u32, minor: u32) -> bool {
        self.version.split('.').map_while(|part| part.parse::<u32>().ok()).ge([major, minor])
    }

    /// `SPARK_HOME`: the folder that holds `jars` and `bin`.
    pub fn home(&self) -> &Path {
        &self.home
    }

    /// `python3`, set up to import and start this Spark on loopback.
    pub fn python(&self) -> Command {
        let mut command = Command::new("python3");
        isolate(&mut command);
        command
            .env("SPARK_HOME", &self.home)
            .env("PYTHONPATH", self.home.parent().unwrap_or(&self.home))
            .env("PYTHONDONTWRITEBYTECODE", "1")
            .env("PYSPARK_PYTHON", "python3");
        command
    }
}
