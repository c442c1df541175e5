//! A cluster of one node in a sandbox, and the chart on it.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use emberwire_interop::{run, source};
use serde_json::{Value, json};

use crate::container::{NODE_IP, http_get, prepare_images};
use crate::control_plane::ControlPlane;
use crate::kubelet::{Kubelet, Pod, State};
use crate::sandbox::{self, wait_for};
use crate::tools::Tools;

/// The namespace of the release.
pub(crate) const SERVICE: &str = "emberwire";
/// The namespace of the applications.
pub(crate) const JOBS: &str = "spark";

pub(crate) struct Cluster {
    pub(crate) tools: Tools,
    pub(crate) scratch: PathBuf,
    pub(crate) plane: ControlPlane,
    pub(crate) kubelet: Kubelet,
    /// What Helm printed last.
    pub(crate) notes: String,
}

impl Cluster {
    pub(crate) fn run(test: impl FnOnce(&mut Self) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let tools = Tools::install()?;
        sandbox::run(|scratch| {
            prepare_images(scratch, &tools.spark)?;
            let plane = ControlPlane::start(&tools.bin, &scratch.join("control-plane"))?;
            for namespace in [SERVICE, JOBS] {
                plane.kubectl(&format!("create namespace {namespace}"))?;
            }
            let account = format!("serviceaccount default --namespace={JOBS}");
            wait_for("the controllers", || Ok(plane.get(&account).is_ok()))?;
            let kubelet = Kubelet::new(scratch.join("pods"))?;
            test(&mut Self { tools, scratch: scratch.into(), plane, kubelet, notes: String::new() })
        })
    }

    pub(crate) fn local_dirs(&self) -> [PathBuf; 2] {
        ["disk-1", "disk-2"].map(|name| self.scratch.join(name))
    }

    /// Installs or upgrades the chart, with these values besides those that every test needs.
    pub(crate) fn helm(&mut self, values: Value) -> anyhow::Result<()> {
        let usual = json!({
            "image": {"repository": "emberwire"},
            "localDirs": self.local_dirs(),
            "sparkNamespaces": [JOBS],
        });
        let mut helm = self.plane.command("helm");
        helm.args(["upgrade", "--install", "emberwire", "--namespace", SERVICE]);
        helm.arg(source("../../../packaging/helm/emberwire"));
        for (name, values) in [("usual.json", usual), ("values.json", values)] {
            fs::write(self.scratch.join(name), values.to_string())?;
            helm.arg("--values").arg(self.scratch.join(name));
        }
        self.notes = run(&mut helm)?;
        Ok(())
    }

    /// The same, and waits until a new pod of the service is ready.
    pub(crate) fn install(&mut self, values: Value) -> anyhow::Result<()> {
        let earlier = self.kubelet.services().count();
        self.helm(values)?;
        self.until("a new pod", |cluster| Ok(cluster.kubelet.services().count() > earlier))?;
        self.until_service_is_ready()
    }

    pub(crate) fn until_service_is_ready(&mut self) -> anyhow::Result<()> {
        self.until("the service", |cluster| {
            let has_failed = |pod: &&Pod| matches!(pod.state, State::Ended(1..));
            let failed = cluster.kubelet.services().find(has_failed).map(|pod| pod.process.log());
            ensure!(failed.is_none(), "the service has failed: {failed:?}");
            Ok(cluster.service().is_ok())
        })
    }

    /// The service's pod that is ready.
    pub(crate) fn service(&self) -> anyhow::Result<&Pod> {
        self.kubelet.services().find(|pod| pod.state == State::Ready).context("no service is ready")
    }

    /// Runs the node until `condition` holds.
    pub(crate) fn until(
        &mut self,
        what: &str,
        mut condition: impl FnMut(&Self) -> anyhow::Result<bool>,
    ) -> anyhow::Result<()> {
        wait_for(what, || {
            if self.plane.is_up() {
                self.kubelet.sync(&self.plane)?;
            }
            condition(self)
        })
    }

    /// A series of the service, named without its prefix, from where its pod tells Prometheus to look.
    pub(crate) fn metric(&self, name: &str) -> anyhow::Result<u64> {
        let port = &self.service()?.object["metadata"]["annotations"]["prometheus.io/port"];
        let port = port.as_str().context("the pod is not annotated")?;
        let (all, series) =
            (http_get(&format!("{NODE_IP}:{port}/metrics"))?, format!("emberwire_shuffle_{name} "));
        let value = all.lines().find_map(|line| line.strip_prefix(&series));
        Ok(value.with_context(|| format!("there is no series {name}"))?.parse()?)
    }

    pub(crate) fn until_metric(&mut self, name: &str, value: u64) -> anyhow::Result<()> {
        self.until(&format!("{name} to be {value}"), |cluster| Ok(cluster.metric(name)? == value))
    }

    /// Waits until a counter has grown by at least `steps`.
    pub(crate) fn until_grown(&mut self, name: &str, steps: u64) -> anyhow::Result<()> {
        let goal = self.metric(name)? + steps;
        self.until(&format!("{name} to reach {goal}"), |cluster| Ok(cluster.metric(name)? >= goal))
    }
}

/// A pod of an application that the kubelet leaves alone.
pub(crate) fn labelled_pod(name: &str, app_id: &str, role: &str) -> Value {
    let labels = json!({"spark-app-selector": app_id, "spark-role": role});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": JOBS, "labels": labels},
        "spec": {"schedulerName": "none", "containers": [{"name": "spark", "image": "spark"}]},
    })
}
