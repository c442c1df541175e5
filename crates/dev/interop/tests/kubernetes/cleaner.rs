//! The cleaner, under the chart's service account.

use std::fs;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};

use emberwire::shuffle::{BlockClient, ExecutorShuffleInfo};
use emberwire::{NoOpRpcHandler, TransportConf, TransportContext};
use serde_json::{Value, json};

use crate::application::Application;
use crate::cluster::{Cluster, JOBS, labelled_pod};
use crate::container::NODE_IP;

const LOOKS: &str = "cleaner_looks_total";
const FAILED_LOOKS: &str = "cleaner_failed_looks_total";
const ENDED: &str = "cleaner_ended_applications_total";
const ABSENT: &str = "cleaner_absent_applications";
const SPARED: &str = "cleaner_spared_applications";

/// D15.
#[test]
#[ignore = "needs root and Kubernetes"]
fn only_a_killed_drivers_files_go_and_none_during_an_outage() -> anyhow::Result<()> {
    const GRACE: u64 = 10;
    Cluster::run(|cluster| {
        cluster.install(json!({"cleaner": cleaner(GRACE, GRACE)}))?;
        let mut start = |name| {
            let mut application = Application::start(cluster, name, &[])?;
            cluster.plane.create(&labelled_pod(name, &application.id, "driver"))?;
            application.sum(cluster)?;
            application.until_idle(cluster).map(|()| application)
        };
        let (mut idle, mut killed) = (start("idle")?, start("killed")?);
        let (kept, doomed) = (idle.folders(cluster), killed.folders(cluster));
        let all_exist = || kept.iter().chain(&doomed).all(|folder| folder.exists());

        killed.kill()?;
        cluster.plane.set_status(JOBS, "killed", json!({"phase": "Failed"}))?;
        cluster.until_metric(ABSENT, 1)?;
        cluster.plane.kill_api_server()?;
        cluster.until_grown(FAILED_LOOKS, GRACE + 2)?;
        assert!(all_exist());
        assert!(cluster.service()?.process.log()?.contains("cannot list pods, and so deletes"));

        // Had the outage counted, the first two looks after it would do.
        let good_looks = |c: &Cluster| anyhow::Ok(c.metric(LOOKS)? - c.metric(FAILED_LOOKS)?);
        let before = good_looks(cluster)?;
        cluster.plane.start_api_server()?;
        cluster.until_metric(ENDED, 1)?;
        let after = good_looks(cluster)? - before;
        assert!(after > 3, "it was ended {after} looks after the outage");

        assert!(!doomed.iter().any(|folder| folder.exists()));
        assert_eq!(cluster.metric("cleaner_deleted_folders_total")?, 2);
        assert_eq!(cluster.metric("registered_applications")?, 1);
        idle.sum(cluster)?;
        assert!(cluster.metric("blocks_total")? > 0);
        Ok(())
    })
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn a_dry_run_deletes_nothing_and_a_real_one_only_what_it_can_judge() -> anyhow::Result<()> {
    Cluster::run(|cluster| {
        let values = |cleaner| json!({"auth": {"enabled": false}, "cleaner": cleaner});
        let mut dry_run = cleaner(1, 3600);
        dry_run["dryRun"] = true.into();
        cluster.install(values(dry_run))?;
        assert!(cluster.notes.contains("only logs"));

        // More applications than one request names, and more pods than one answer holds.
        let busy: Vec<_> = (0..60).map(|index| format!("busy-{index:02}")).collect();
        let crowd = (0..500).map(|index| labelled_pod(&format!("a-{index}"), &busy[0], "executor"));
        let pods = crowd.chain(busy.iter().map(|id| labelled_pod(id, id, "executor")));
        let pods = Vec::from_iter(pods.chain([labelled_pod("finished", "finished", "driver")]));
        cluster.plane.create(&json!({"apiVersion": "v1", "kind": "List", "items": pods}))?;
        cluster.plane.set_status(JOBS, "finished", json!({"phase": "Succeeded"}))?;

        let [root, other_root] = cluster.local_dirs();
        let in_own_folder = |id: &str| register(id, &root.join(id).join("blockmgr"));
        let mut kept = busy.iter().map(|id| in_own_folder(id)).collect::<Result<Vec<_>, _>>()?;
        kept.push(in_own_folder("x),a in (\n")?);
        kept.push(register("elsewhere", &root.join("deeper/elsewhere"))?);
        kept.push(make_dir(&root.join("unregistered"))?);
        kept.push(make_dir(&other_root.join("finished"))?);
        let (finished, podless) = (in_own_folder("finished")?, in_own_folder("podless")?);

        cluster.until_metric(SPARED, 2)?;
        cluster.until_grown(LOOKS, 3)?;
        let log = cluster.service()?.process.log()?;
        let said: Vec<_> = log.lines().filter(|line| line.contains("would delete")).collect();
        assert!(matches!(said[..], [line] if line.contains(r#"app_id="finished""#)), "{log}");
        assert!(log.contains(r#"fits no label app_id="x),a in (\n""#), "{log}");
        assert!(finished.exists());
        assert_eq!([cluster.metric(ABSENT)?, cluster.metric(FAILED_LOOKS)?], [2, 0]);

        cluster.install(values(cleaner(1, 3600)))?;
        cluster.until_metric(ENDED, 1)?;
        cluster.until_grown(LOOKS, 3)?;
        assert!(!root.join("finished").exists() && podless.exists());

        cluster.install(values(cleaner(1, 2)))?;
        cluster.until_metric(ENDED, 1)?;
        cluster.until_metric(SPARED, 2)?;
        assert!(!root.join("podless").exists());

        // The one right that the chart gives is needed, and a refusal is no proof of an end.
        cluster.plane.kubectl("delete clusterrolebinding emberwire:emberwire:cleaner")?;
        cluster.until_grown(FAILED_LOOKS, 4)?;
        assert!(cluster.service()?.process.log()?.contains("answers 403"));
        assert_eq!(Vec::from_iter(kept.iter().filter(|dir| !dir.exists())), [&root; 0]);
        assert_eq!(cluster.metric(ENDED)?, 1);
        Ok(())
    })
}

/// The values of a cleaner that looks each second.
fn cleaner(grace: u64, without_driver_pod: u64) -> Value {
    json!({
        "enabled": true,
        "interval": "1s",
        "grace": format!("{grace}s"),
        "graceWithoutDriverPod": format!("{without_driver_pod}s"),
    })
}

#[tokio::main(flavor = "current_thread")]
async fn register(app_id: &str, dir: &Path) -> anyhow::Result<PathBuf> {
    let context = TransportContext::new(TransportConf::default(), NoOpRpcHandler);
    let client = BlockClient::new(&context, format!("{NODE_IP}:7337").parse()?, app_id);
    let dir = make_dir(dir)?;
    client.register_executor("1", &ExecutorShuffleInfo::new([dir.to_string_lossy()])).await?;
    Ok(dir)
}

/// Makes a folder that the service's user could delete.
fn make_dir(dir: &Path) -> anyhow::Result<PathBuf> {
    fs::create_dir_all(dir)?;
    dir.ancestors().take(2).try_for_each(|dir| chown(dir, Some(185), Some(185)))?;
    Ok(dir.into())
}
