//! A pod's container as a plain process, with the user, variables and arguments of its spec.
//!
//! There is no image, and no container has mounts of its own. The files of a volume are written to
//! their path in the sandbox's own `/run`, and a `hostPath` must be mounted where it is.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use emberwire_interop::{Spark, binary, run};
use serde_json::Value;

use crate::control_plane::{API_HOST, API_PORT, ControlPlane};

pub(crate) const NODE_IP: &str = "127.0.0.1";
pub(crate) const QUICK_JVM: &str = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData";

/// Puts what the images would hold where their user can read it. Call it only in a sandbox.
pub(crate) fn prepare_images(scratch: &Path, spark: &Spark) -> anyhow::Result<()> {
    fs::set_permissions(scratch, fs::Permissions::from_mode(0o755))?;
    run(Command::new("mount").args(["--types", "tmpfs", "tmpfs", "/run"]))?;
    fs::create_dir_all("/run/image/jars")?;
    fs::copy(binary()?, "/run/image/emberwire")?;
    // Hadoop's libraries need their user to have a name.
    fs::write("/run/image/passwd", format!("root:x:0:0::/:\nspark:x:{IMAGE_USER}:0::/:\n"))?;
    run(Command::new("mount").args(["--bind", "/run/image/passwd", "/etc/passwd"]))?;
    let jars = spark.home().join("jars");
    run(Command::new("mount").arg("--bind").arg(jars).arg("/run/image/jars")).map(drop)
}

pub(crate) struct Container<'a> {
    pub(crate) plane: &'a ControlPlane,
    pub(crate) pod: &'a Value,
    pub(crate) spec: &'a Value,
}

impl Container<'_> {
    /// Sets up its volumes, and gives its command, which runs in the new folder `home`.
    pub(crate) fn command(&self, home: &Path) -> anyhow::Result<Command> {
        let variables = self.variables()?;
        let is_executor = self.spec["args"][0] == "executor";
        self.mount_volumes(is_executor)?;
        let words = match is_executor {
            true => executor_words(&variables, home),
            false => {
                let words = items(&self.spec["command"]).chain(items(&self.spec["args"]));
                words.map(|word| expand(text(word), &variables)).collect()
            }
        };

        let (user, group) = (self.id("runAsUser"), self.id("runAsGroup"));
        fs::create_dir(home)?;
        chown(home, Some(user), Some(group))?;
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env_clear().envs(&variables);
        command.current_dir(home).uid(user).gid(group);
        Ok(command)
    }

    /// A second address of loopback stands for the pod network.
    pub(crate) fn pod_ip(&self) -> &'static str {
        if self.pod["spec"]["hostNetwork"] == true { NODE_IP } else { "127.0.0.2" }
    }

    /// Whether its HTTP probes succeed.
    pub(crate) fn passes_probes(&self) -> bool {
        ["startupProbe", "livenessProbe", "readinessProbe"].iter().all(|probe| {
            let Some(get) = self.spec[probe].get("httpGet") else { return true };
            let port = items(&self.spec["ports"]).find(|port| port["name"] == get["port"]);
            let port = port.map_or(&get["port"], |port| &port["containerPort"]);
            http_get(&format!("{}:{port}{}", self.pod_ip(), text(&get["path"]))).is_ok()
        })
    }

    fn id(&self, field: &str) -> u32 {
        let of = |holder: &Value| holder["securityContext"][field].as_u64();
        of(self.spec).or(of(&self.pod["spec"])).map_or(IMAGE_USER, |id| id as u32)
    }

    fn variables(&self) -> anyhow::Result<BTreeMap<String, String>> {
        let path = format!("/run/image:{}", std::env::var("PATH")?);
        let given = [
            ("PATH", path.as_str()),
            ("HOME", "/nonexistent"),
            ("KUBERNETES_SERVICE_HOST", API_HOST),
            ("KUBERNETES_SERVICE_PORT", API_PORT),
            ("SPARK_LOCAL_IP", NODE_IP),
        ];
        let mut variables = BTreeMap::from(given.map(|(name, value)| (name.into(), value.into())));
        for variable in items(&self.spec["env"]) {
            let from = &variable["valueFrom"];
            let value = match (text(&from["fieldRef"]["fieldPath"]), from.get("secretKeyRef")) {
                ("", None) => text(&variable["value"]).into(),
                ("", Some(key)) => {
                    let secret = self.object("secret", &key["name"])?;
                    String::from_utf8(decode(&secret["data"][text(&key["key"])])?)?
                }
                ("status.podIP", _) => self.pod_ip().into(),
                ("metadata.name", _) => text(&self.pod["metadata"]["name"]).into(),
                (field, _) => bail!("a variable needs the field {field}"),
            };
            variables.insert(text(&variable["name"]).into(), value);
        }
        Ok(variables)
    }

    /// An executor uses none of its files, and its token must not replace the service's.
    fn mount_volumes(&self, folders_only: bool) -> anyhow::Result<()> {
        for mount in items(&self.spec["volumeMounts"]) {
            let path = Path::new(text(&mount["mountPath"]));
            let volume = items(&self.pod["spec"]["volumes"]).find(|v| v["name"] == mount["name"]);
            let volume = volume.context("a mount has no volume")?;
            if let Some(host) = volume.get("hostPath") {
                ensure!(path == text(&host["path"]), "{path:?} is another folder of the node");
                if host["type"] == "DirectoryOrCreate" {
                    fs::create_dir_all(path)?;
                }
                ensure!(path.is_dir(), "the node has no {path:?}");
            } else if !folders_only {
                ensure!(path.starts_with("/run") || path.starts_with("/var/run"), "{path:?}");
                fs::create_dir_all(path)?;
                for (name, content) in self.files(volume)? {
                    fs::write(path.join(name), content)?;
                }
            }
        }
        Ok(())
    }

    fn files(&self, volume: &Value) -> anyhow::Result<Vec<(String, Vec<u8>)>> {
        if volume.get("projected").is_some() {
            let (namespace, account) = (self.namespace(), &self.pod["spec"]["serviceAccountName"]);
            let create = format!("create token {} --namespace={namespace}", text(account));
            return Ok(vec![
                ("token".into(), self.plane.kubectl(&create)?.trim().into()),
                ("ca.crt".into(), fs::read(self.plane.certificate())?),
                ("namespace".into(), namespace.into()),
            ]);
        }
        let object = match volume.get("secret") {
            Some(secret) => self.object("secret", &secret["secretName"])?,
            None => self.object("configmap", &volume["configMap"]["name"])?,
        };
        let content =
            |value| if object["kind"] == "Secret" { decode(value) } else { Ok(text(value).into()) };
        let data = object["data"].as_object().context("a volume is empty")?;
        data.iter().map(|(name, value)| Ok((name.clone(), content(value)?))).collect()
    }

    fn object(&self, kind: &str, name: &Value) -> anyhow::Result<Value> {
        self.plane.get(&format!("{kind} {} --namespace={}", text(name), self.namespace()))
    }

    fn namespace(&self) -> &str {
        text(&self.pod["metadata"]["namespace"])
    }
}

/// What Spark's image runs for an executor.
fn executor_words(variables: &BTreeMap<String, String>, home: &Path) -> Vec<String> {
    let options = (0..).map_while(|index| variables.get(&format!("SPARK_JAVA_OPT_{index}")));
    let mut words = vec!["java".into(), format!("-Djava.io.tmpdir={}", home.display())];
    words.extend(QUICK_JVM.split(' ').map(Into::into).chain(options.cloned()));
    words.extend(EXECUTOR.split_whitespace().map(|word| expand(word, variables)));
    words
}

/// Fills in each `$(NAME)`.
fn expand(word: &str, variables: &BTreeMap<String, String>) -> String {
    let fill =
        |word: String, (name, value): (_, &String)| word.replace(&format!("$({name})"), value);
    variables.iter().fold(word.into(), fill)
}

fn decode(value: &Value) -> anyhow::Result<Vec<u8>> {
    Ok(BASE64_STANDARD.decode(value.as_str().context("a Secret lacks a key")?)?)
}

pub(crate) fn http_get(url: &str) -> anyhow::Result<String> {
    run(Command::new("curl").args(["--fail", "--silent", "--show-error", "--noproxy", "*", url]))
}

/// A string, which is empty if it is absent.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The same for a list.
pub(crate) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

const IMAGE_USER: u32 = 185;

const EXECUTOR: &str = "-Xmx$(SPARK_EXECUTOR_MEMORY) -cp /run/image/jars/*
    org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend
    --app-id $(SPARK_APPLICATION_ID) --executor-id $(SPARK_EXECUTOR_ID)
    --podName $(SPARK_EXECUTOR_POD_NAME) --hostname $(SPARK_EXECUTOR_POD_IP)
    --driver-url $(SPARK_DRIVER_URL) --cores $(SPARK_EXECUTOR_CORES)
    --resourceProfileId $(SPARK_RESOURCE_PROFILE_ID)";
