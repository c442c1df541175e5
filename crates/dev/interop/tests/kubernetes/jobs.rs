//! Real applications on the chart's service.

use std::fs;

use anyhow::Context;
use emberwire_interop::source;
use serde_json::json;

use crate::application::Application;
use crate::cluster::Cluster;
use crate::kubelet::State;

/// Four map tasks, for three reducers.
const BLOCKS: u64 = 12;

#[test]
#[ignore = "needs root and Kubernetes"]
fn map_output_outlives_its_executors_and_the_services_pod() -> anyhow::Result<()> {
    Cluster::run(|cluster| {
        let encrypted = json!({"spark.network.crypto.enabled": true});
        cluster.install(json!({"sparkConf": encrypted}))?;
        let log = cluster.service()?.process.log()?;
        assert!(log.contains("authentication with AES") && !log.contains("WARN"), "{log}");
        let mut application = Application::start(cluster, "job", &[])?;
        application.sum(cluster)?;
        application.until_idle(cluster)?;

        application.order("occupy")?;
        cluster.until_metric("registered_executors", 2)?;
        application.sum(cluster)?;
        assert_eq!(cluster.metric("blocks_total")?, BLOCKS);

        // D13: an upgrade replaces the pod, and a reduce stage starts while there is none.
        cluster.kubelet.holds_service = true;
        let changed = json!({"spark.emberwire.diskThreads": "8"});
        cluster.helm(json!({"sparkConf": encrypted, "serviceConf": changed}))?;
        cluster.until("the old pod to stop", |cluster| Ok(cluster.service().is_err()))?;
        assert!(cluster.kubelet.services().map(|pod| pod.state).eq([State::Ended(0)]));
        application.order("sum")?;
        until_an_executor_logs(cluster, &application, "Retrying fetch")?;
        cluster.kubelet.holds_service = false;
        cluster.until_service_is_ready()?;
        application.until_done(cluster)?;
        assert_eq!(cluster.metric("blocks_total")?, BLOCKS);
        assert_eq!(cluster.kubelet.executors(&application.id).count(), 2);
        Ok(())
    })
}

/// D14.
#[test]
#[ignore = "needs root and Kubernetes"]
fn an_executor_that_cannot_reach_the_service_exits_as_the_manual_says() -> anyhow::Result<()> {
    const ATTEMPTS: &str = "spark.shuffle.registration.maxAttempts";
    const LAST_WORDS: &str = "Unable to register with external shuffle server";
    let manual = fs::read_to_string(source("../../../docs/kubernetes.md"))?;
    assert!([ATTEMPTS, LAST_WORDS, "hostNetwork"].iter().all(|words| manual.contains(words)));

    let assert_exits = |cluster: &mut Cluster, mut application: Application, address: &str| {
        application.order("sum")?;
        let id = application.id.clone();
        cluster.until("an exit", |c| Ok(c.kubelet.executors(&id).any(|pod| pod.has_ended())))?;
        application.kill()?;
        let pod = cluster.kubelet.executors(&id).next().context("no executor has run")?;
        let log = pod.process.log()?;
        assert_eq!(pod.state, State::Ended(1), "{log}");
        assert!(
            log.lines().any(|line| line.contains(LAST_WORDS) && line.contains(address)),
            "{log}"
        );
        cluster.plane.kubectl(&format!("delete pods -A --selector=spark-app-selector={id}"))
    };
    Cluster::run(|cluster| {
        cluster.install(json!({}))?;
        let plain = cluster.scratch.join("plain.yaml");
        fs::write(&plain, "apiVersion: v1\nkind: Pod\nspec: {containers: [{name: executor}]}")?;
        let template = ("spark.kubernetes.executor.podTemplateFile", &*plain.to_string_lossy());
        let on_pod_network = Application::start(cluster, "network", &[template, (ATTEMPTS, "1")])?;
        assert_exits(cluster, on_pod_network, "127.0.0.2:7337")?;

        cluster.kubelet.holds_service = true;
        cluster.plane.kubectl("delete pods -A --selector=app.kubernetes.io/name=emberwire")?;
        let impatient = Application::start(cluster, "impatient", &[(ATTEMPTS, "1")])?;
        assert_exits(cluster, impatient, "127.0.0.1:7337")?;

        // With the notes' setting, it outlasts the three attempts that Spark makes by default.
        let mut patient = Application::start(cluster, "patient", &[])?;
        patient.order("sum")?;
        until_an_executor_logs(cluster, &patient, "will retry 10 more times")?;
        cluster.kubelet.holds_service = false;
        patient.until_done(cluster)?;
        assert_eq!(cluster.kubelet.executors(&patient.id).count(), 1);
        Ok(())
    })
}

fn until_an_executor_logs(
    cluster: &mut Cluster,
    application: &Application,
    words: &str,
) -> anyhow::Result<()> {
    cluster.until(&format!("an executor to log {words:?}"), |cluster| {
        let logs = cluster.kubelet.executors(&application.id).map(|pod| pod.process.log());
        Ok(logs.collect::<anyhow::Result<String>>()?.contains(words))
    })
}
