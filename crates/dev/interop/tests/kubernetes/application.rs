//! A real Spark application, set up as the chart's notes say.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::ensure;
use emberwire_interop::{conf_args, run};
use rustix::process::Signal;

use crate::cluster::{Cluster, JOBS};
use crate::container::{NODE_IP, QUICK_JVM};
use crate::control_plane::{API_HOST, API_PORT};
use crate::daemon::Daemon;

/// `java/kubernetes/Driver.java`, in client mode.
pub(crate) struct Application {
    pub(crate) id: String,
    driver: Daemon,
    orders: usize,
}

impl Application {
    /// `conf` wins over the notes.
    pub(crate) fn start(
        cluster: &mut Cluster,
        name: &str,
        conf: &[(&str, &str)],
    ) -> anyhow::Result<Self> {
        let mut submit = spark_submit(cluster, name)?;
        submit.args(conf_args(&CLIENT_MODE)).args(conf_args(conf)).arg(&cluster.tools.driver);
        let mut driver = Daemon::start(&mut submit, cluster.scratch.join(format!("{name}.log")))?;
        let mut id = String::new();
        cluster.until("a driver to start", |_| {
            driver.check_running()?;
            id.extend(driver.log()?.lines().find_map(|line| line.strip_prefix("application ")));
            Ok(!id.is_empty())
        })?;
        Ok(Self { id, driver, orders: 0 })
    }

    pub(crate) fn order(&mut self, order: &str) -> anyhow::Result<()> {
        self.orders += 1;
        self.driver.send_line(order)
    }

    pub(crate) fn until_done(&mut self, cluster: &mut Cluster) -> anyhow::Result<()> {
        cluster.until("a driver to carry out its orders", |_| {
            self.driver.check_running()?;
            let log = self.driver.log()?;
            Ok(log.lines().filter(|line| line.starts_with("done ")).count() == self.orders)
        })
    }

    /// Runs the shuffle. The driver checks the result, and that no map task has run twice.
    pub(crate) fn sum(&mut self, cluster: &mut Cluster) -> anyhow::Result<()> {
        self.order("sum")?;
        self.until_done(cluster)
    }

    /// Waits until dynamic allocation has released all its executors.
    pub(crate) fn until_idle(&self, cluster: &mut Cluster) -> anyhow::Result<()> {
        cluster.until("the executors to be released", |cluster| {
            Ok(cluster.kubelet.executors(&self.id).all(|pod| pod.has_ended()))
        })
    }

    pub(crate) fn kill(&mut self) -> anyhow::Result<()> {
        self.driver.stop(Signal::KILL)
    }

    /// Its `ROOT/APP_ID` on each disk.
    pub(crate) fn folders(&self, cluster: &Cluster) -> [PathBuf; 2] {
        cluster.local_dirs().map(|root| root.join(&self.id))
    }
}

/// Runs the notes' commands in a new folder, and gives `spark-submit` there, less its jar.
pub(crate) fn spark_submit(cluster: &Cluster, name: &str) -> anyhow::Result<Command> {
    let folder = cluster.scratch.join(name);
    fs::create_dir(&folder)?;
    let lines = |start| cluster.notes.lines().map(str::trim).filter(move |l| l.starts_with(start));
    for line in lines("kubectl ") {
        run(cluster.plane.command("sh").args(["-c", line]).current_dir(&folder))?;
    }
    let saved = fs::read_to_string(folder.join("emberwire.conf"))?;
    ensure!(saved.lines().eq(lines("spark.")), "the notes print other settings than:\n{saved}");

    let home = cluster.tools.spark.home();
    let mut submit = Command::new(home.join("bin/spark-submit"));
    submit.env_clear().envs(
        ["PATH", "JAVA_HOME"].iter().filter_map(|name| Some((name, std::env::var_os(name)?))),
    );
    submit.env("SPARK_HOME", home).env("SPARK_LOCAL_IP", NODE_IP);
    submit.env("SPARK_SUBMIT_OPTS", format!("{QUICK_JVM} -Djava.io.tmpdir={}", folder.display()));
    submit.env("KUBECONFIG", cluster.plane.kubeconfig()).current_dir(folder);
    submit.args(["--master", &format!("k8s://https://{API_HOST}:{API_PORT}"), "--name", name]);
    submit.args(["--class", "Driver", "--properties-file", "emberwire.conf"]);
    submit.args(conf_args(&[
        ("spark.kubernetes.namespace", JOBS),
        ("spark.kubernetes.container.image", "spark"),
    ]));
    Ok(submit)
}

const CLIENT_MODE: [(&str, &str); 12] = [
    ("spark.driver.host", NODE_IP),
    ("spark.ui.enabled", "false"),
    ("spark.executor.memory", "512m"),
    ("spark.executor.cores", "2"),
    ("spark.dynamicAllocation.maxExecutors", "1"),
    ("spark.dynamicAllocation.executorIdleTimeout", "1s"),
    ("spark.kubernetes.allocation.batch.delay", "200ms"),
    ("spark.kubernetes.executor.apiPollingInterval", "2s"),
    // Otherwise executors read their neighbours' files directly, past the service.
    ("spark.shuffle.readHostLocalDisk", "false"),
    ("spark.storage.localDiskByExecutors.cacheSize", "0"),
    // A recomputation would hide a fault.
    ("spark.stage.maxConsecutiveAttempts", "1"),
    ("spark.task.maxFailures", "1"),
];
