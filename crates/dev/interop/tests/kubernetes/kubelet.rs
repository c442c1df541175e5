//! A stand-in for the scheduler and the kubelet of one node. It acts only when it is called.

use std::collections::BTreeMap;
use std::path::PathBuf;

use emberwire_interop::run;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::container::{Container, NODE_IP, items, text};
use crate::control_plane::ControlPlane;
use crate::daemon::Daemon;

pub(crate) struct Kubelet {
    /// While this is set, no pod of the service starts, as when its image is being pulled.
    pub(crate) holds_service: bool,
    folder: PathBuf,
    /// Every pod that has been started, by its name.
    pods: BTreeMap<String, Pod>,
}

pub(crate) struct Pod {
    pub(crate) object: Value,
    pub(crate) process: Daemon,
    pub(crate) state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Starting,
    Ready,
    /// With the process's exit code, or 128 if a signal has ended it.
    Ended(i32),
}

impl Kubelet {
    pub(crate) fn new(folder: PathBuf) -> anyhow::Result<Self> {
        std::fs::create_dir(&folder)?;
        Ok(Self { holds_service: false, folder, pods: BTreeMap::new() })
    }

    /// Stops the pods that have been deleted, reports on the others, and starts the new ones.
    pub(crate) fn sync(&mut self, plane: &ControlPlane) -> anyhow::Result<()> {
        let listed =
            plane.poll("/api/v1/pods?fieldSelector=spec.schedulerName=default-scheduler")?;
        let listed: BTreeMap<_, _> =
            items(&listed["items"]).map(|pod| (text(&pod["metadata"]["name"]), pod)).collect();
        for (name, pod) in &mut self.pods {
            if !listed.contains_key(name.as_str()) {
                pod.process.stop(Signal::TERM)?;
            }
            pod.report(plane)?;
        }
        for (name, object) in listed {
            let is_held = self.holds_service && is_service(object);
            if !self.pods.contains_key(name) && !is_held {
                self.pods.insert(name.into(), self.start(plane, name, object)?);
            }
        }
        Ok(())
    }

    /// The service's pods, past and present.
    pub(crate) fn services(&self) -> impl Iterator<Item = &Pod> {
        self.pods.values().filter(|pod| is_service(&pod.object))
    }

    /// An application's executors, past and present.
    pub(crate) fn executors(&self, app_id: &str) -> impl Iterator<Item = &Pod> {
        let owner = |pod: &Pod| pod.object["metadata"]["labels"]["spark-app-selector"].clone();
        self.pods.values().filter(move |pod| owner(pod) == app_id)
    }

    fn start(&self, plane: &ControlPlane, name: &str, pod: &Value) -> anyhow::Result<Pod> {
        let command = |spec: &Value| {
            let home = self.folder.join(format!("{name}-{}", text(&spec["name"])));
            Container { plane, pod, spec }.command(&home)
        };
        for spec in items(&pod["spec"]["initContainers"]) {
            run(&mut command(spec)?)?;
        }
        let log = self.folder.join(format!("{name}.log"));
        let process = Daemon::start(&mut command(&pod["spec"]["containers"][0])?, log)?;
        Ok(Pod { object: pod.clone(), process, state: State::Starting })
    }
}

impl Pod {
    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.state, State::Ended(_))
    }

    fn report(&mut self, plane: &ControlPlane) -> anyhow::Result<()> {
        let (metadata, spec) = (&self.object["metadata"], &self.object["spec"]["containers"][0]);
        let container = Container { plane, pod: &self.object, spec };
        let state = match self.process.status()? {
            Some(status) => State::Ended(status.code().unwrap_or(128)),
            None if self.state == State::Starting && container.passes_probes() => State::Ready,
            None => self.state,
        };
        if std::mem::replace(&mut self.state, state) == state {
            return Ok(());
        }
        let (phase, ready, detail) = match state {
            State::Ended(0) => ("Succeeded", "False", json!({"terminated": {"exitCode": 0}})),
            State::Ended(code) => ("Failed", "False", json!({"terminated": {"exitCode": code}})),
            _ => ("Running", "True", json!({"running": {}})),
        };
        let status = json!({
            "phase": phase,
            "hostIP": NODE_IP,
            "podIP": container.pod_ip(),
            "conditions": [{"type": "Ready", "status": ready}],
            "containerStatuses": [{"name": spec["name"], "state": detail}],
        });
        plane.set_status(text(&metadata["namespace"]), text(&metadata["name"]), status)
    }
}

fn is_service(pod: &Value) -> bool {
    pod["metadata"]["ownerReferences"][0]["kind"] == "DaemonSet"
}
