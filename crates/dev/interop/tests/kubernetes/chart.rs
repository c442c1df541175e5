//! What the chart installs, and what it refuses.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Context;
use emberwire_interop::{conf_args, run};
use serde_json::json;

use crate::application::spark_submit;
use crate::cluster::{Cluster, JOBS, SERVICE};
use crate::container::{items, text};

#[test]
#[ignore = "needs root and Kubernetes"]
fn it_installs_with_the_least_rights_and_keeps_its_secret() -> anyhow::Result<()> {
    Cluster::run(|cluster| {
        cluster.install(json!({"port": 7447, "metrics": {"port": 9447}}))?;
        let pod = &cluster.service()?.object["spec"];
        let image = format!("emberwire:{}", env!("CARGO_PKG_VERSION"));
        assert_eq!(pod["containers"][0]["image"], image);
        assert!(cluster.notes.contains("spark.shuffle.service.port=7447"));
        assert!(cluster.service()?.process.log()?.contains("listening on 127.0.0.1:7447"));
        assert!(!Path::new("/var/run/secrets").exists(), "it has a token that it does not need");
        assert!(cluster.metric("cleaner_looks_total").is_err());
        assert_eq!(rights(cluster, SERVICE)?, [""; 0]);
        let secret = secret_in(cluster, SERVICE)?;

        cluster.install(json!({"cleaner": {"enabled": true}}))?;
        for namespace in [SERVICE, JOBS] {
            assert_eq!(rights(cluster, namespace)?, ["pods [] [] [list]"]);
            assert_eq!(secret_in(cluster, namespace)?, secret);
        }
        cluster.until_metric("cleaner_looks_total", 1)?;
        assert_eq!(cluster.metric("cleaner_failed_looks_total")?, 0);
        let plain = cluster.plane.get("daemonsets,configmaps --all-namespaces")?.to_string();
        for text in [&cluster.notes, &plain, &cluster.service()?.process.log()?] {
            assert!(!text.contains(&secret));
        }
        assert_a_driver_pod_gets_the_secret(cluster)?;

        cluster.helm(json!({"auth": {"existingSecret": "mine"}}))?;
        assert!(cluster.notes.contains("_SPARK_AUTH_SECRET=mine:secret.base64"));
        assert!(secret_in(cluster, SERVICE).is_err());
        assert_bad_values_are_named(cluster)
    })
}

/// Spark makes a driver's pod from the notes' settings, and the API server takes it. It is not run.
fn assert_a_driver_pod_gets_the_secret(cluster: &Cluster) -> anyhow::Result<()> {
    let mut submit = spark_submit(cluster, "cluster-mode")?;
    submit.args(conf_args(&[("spark.kubernetes.submission.waitAppCompletion", "false")]));
    run(submit.args(["--deploy-mode", "cluster", "local:///driver.jar"]))?;

    let pod = &cluster.plane.get("pods -A --selector=spark-app-selector,spark-role=driver")?;
    let spec = &pod["items"][0]["spec"];
    let volume = items(&spec["volumes"]).find(|v| v["secret"]["secretName"] == "emberwire");
    let name = &volume.context("the driver has no secret")?["name"];
    let mount = items(&spec["containers"][0]["volumeMounts"]).find(|mount| mount["name"] == *name);
    let folder = text(&mount.context("the secret is not mounted")?["mountPath"]);
    assert!(cluster.notes.contains(&format!("spark.authenticate.secret.file={folder}/secret\n")));
    Ok(())
}

fn assert_bad_values_are_named(cluster: &mut Cluster) -> anyhow::Result<()> {
    for (values, cause) in [
        (json!({"image": {"repository": ""}}), "set image.repository"),
        (json!({"localDirs": ["/"]}), "localDirs"),
        (json!({"localDirs": ["/data/../etc"]}), "localDirs"),
        (json!({"localDirs": ["/a,/b"]}), "localDirs"),
        (json!({"user": 0}), "user"),
        (json!({"cleaner": {"grace": "soon"}}), "grace"),
        (json!({"cleaner": {"dryrun": true}}), "dryrun"),
        (json!({"sparkConf": {"spark.a": "b\nspark.authenticate=false"}}), "spark.a"),
        (json!({"serviceConf": {"spark.authenticate": false}}), "spark.authenticate is set twice"),
        (json!({"sparkConf": {"spark.authenticate.secret": "hunter2"}}), "would put a secret"),
    ] {
        let error = cluster.helm(values).err().with_context(|| format!("no error for {cause}"))?;
        let error = error.to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
    Ok(())
}

/// What the service's account may do in a namespace, beyond what every account may.
fn rights(cluster: &Cluster, namespace: &str) -> anyhow::Result<Vec<String>> {
    let of = |account| {
        let user = format!("system:serviceaccount:{SERVICE}:{account}");
        let table =
            cluster.plane.kubectl(&format!("auth can-i --list -n {namespace} --as={user}"))?;
        let row = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
        anyhow::Ok(table.lines().map(row).collect::<BTreeSet<_>>())
    };
    Ok(of("emberwire")?.difference(&of("nobody")?).cloned().collect())
}

/// The secret as Spark uses it: the Base64 text of the file.
fn secret_in(cluster: &Cluster, namespace: &str) -> anyhow::Result<String> {
    let secret = cluster.plane.get(&format!("secret emberwire --namespace={namespace}"))?;
    Ok(secret["data"]["secret"].as_str().context("the Secret has no such key")?.into())
}
