//! `spark-env.sh`. It is a program and is never run, so what it sets would be lost in silence.

use std::collections::BTreeSet;
use std::env;
use std::path::Path;

use regex::Regex;

use crate::settings::layers::{Layers, Origin};
use crate::settings::properties::read_text;

/// A warning, if the script in `folder` sets security or directories in a way that did not arrive.
pub(super) fn warning(folder: &Path, layers: &Layers) -> Option<String> {
    let script = folder.join("spark-env.sh");
    if !script.is_file() {
        return None;
    }
    let advice = "The script is not run: give this process the same variables";
    let text = match read_text(&script) {
        Ok(text) => text,
        Err(error) => return Some(format!("cannot read {}: {error}. {advice}", script.display())),
    };
    let missed = Vec::from_iter(missed(&text, layers)).join(", ");
    (!missed.is_empty())
        .then(|| format!("{} sets {missed}, which did not arrive. {advice}", script.display()))
}

fn missed<'a>(script: &'a str, layers: &Layers) -> BTreeSet<&'a str> {
    let [assignment, option] = [ASSIGNMENT, OPTION].map(|p| Regex::new(p).expect("it is valid"));
    let mut missed = BTreeSet::new();
    // A value may go on for several lines.
    let mut variable = "";
    for line in script.lines().filter(|line| !line.trim_start().starts_with('#')) {
        if let Some((_, [name])) = assignment.captures(line).map(|found| found.extract()) {
            variable = name;
            if VARIABLES.iter().any(|start| name.starts_with(start)) && env::var_os(name).is_none()
            {
                missed.insert(name);
            }
        }
        if OTHER_PROGRAMS.contains(&variable) {
            continue;
        }
        for (_, [key, value]) in option.captures_iter(line).map(|found| found.extract()) {
            let arrived = match layers.origins.get(key) {
                // The script's options would win over the file.
                Some(Origin::Line(_)) => layers.spark.get(key) == Some(value),
                origin => origin.is_some(),
            };
            missed.extend((!arrived).then_some(key));
        }
    }
    missed
}

const ASSIGNMENT: &str = r"^\s*(?:export\s+)?([[:word:]]+)\+?=";
const OPTION: &str =
    r#"-D(spark\.(?:authenticate|network\.crypto|network\.sasl|ssl)[[:word:].]*)=([^\s"']*)"#;
const VARIABLES: [&str; 3] = ["_SPARK_AUTH_SECRET", "_SPARK_SSL_RPC_", "SPARK_LOCAL_DIRS"];
const OTHER_PROGRAMS: [&str; 3] = ["SPARK_HISTORY_OPTS", "SPARK_MASTER_OPTS", "SPARK_SUBMIT_OPTS"];
