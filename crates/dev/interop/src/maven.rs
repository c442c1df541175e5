//! Jars from Maven Central.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Context;

use crate::{cache_dir, once, run};

/// Which jars come with the artifacts that are asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dependencies {
    /// No others.
    None,
    /// All that they need to run.
    Runtime,
}

/// A folder of the cache with the jars of `artifacts`, each `GROUP:NAME:VERSION[:CLASSIFIER]`.
///
/// `name` must change whenever they do.
pub fn maven_jars(name: &str, artifacts: &[&str], with: Dependencies) -> anyhow::Result<PathBuf> {
    let folder = cache_dir()?.join("maven").join(name);
    once(&folder, |draft| {
        run(Command::new("mvn").arg("--version")).context(NO_MAVEN)?;
        eprintln!("installing into {}: {}", folder.display(), artifacts.join(" "));
        let project = tempfile::tempdir()?;
        fs::write(project.path().join("pom.xml"), pom(artifacts, with))?;
        let mut mvn = Command::new("mvn");
        mvn.current_dir(&project).args(["--batch-mode", "--quiet", COPY, "-DincludeScope=runtime"]);
        run(mvn.arg(format!("-DoutputDirectory={}", draft.display()))).map(drop)
    })?;
    Ok(folder)
}

fn pom(artifacts: &[&str], with: Dependencies) -> String {
    let dependency = |artifact: &&str| {
        let tags = ["groupId", "artifactId", "version", "classifier"];
        let parts = tags.iter().zip(artifact.split(':'));
        let parts: String = parts.map(|(tag, part)| format!("<{tag}>{part}</{tag}>")).collect();
        let exclusions = if with == Dependencies::None { EXCLUDE_ALL } else { "" };
        format!("<dependency>{parts}{exclusions}</dependency>")
    };
    format!(
        "<project><modelVersion>4.0.0</modelVersion><groupId>io.emberwire</groupId>\
         <artifactId>jars</artifactId><version>0</version><dependencies>{}</dependencies></project>",
        artifacts.iter().map(dependency).collect::<String>()
    )
}

const COPY: &str = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies";
const EXCLUDE_ALL: &str = "<exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId>\
                           </exclusion></exclusions>";
const NO_MAVEN: &str = "Maven is needed; on Debian or Ubuntu, install maven";
