//! What the tests download or compile, before they lose the network.

use std::path::PathBuf;

use emberwire_interop::{Spark, conda_install, source};

#[derive(Clone)]
pub(crate) struct Tools {
    /// The folder of Kubernetes' programs.
    pub(crate) bin: PathBuf,
    pub(crate) spark: Spark,
    /// The jar of `java/kubernetes`.
    pub(crate) driver: PathBuf,
}

impl Tools {
    pub(crate) fn install() -> anyhow::Result<Self> {
        let bin = conda_install(&PACKAGES)?.join("bin");
        let spark = Spark::latest()?;
        let driver = spark.jar(&[source("java/kubernetes")])?;
        Ok(Self { bin, spark, driver })
    }
}

const PACKAGES: [&str; 4] = [
    "etcd=3.4.16",
    "kubernetes-server=1.34.3",
    "kubernetes-client=1.34.3",
    "kubernetes-helm=4.2.0",
];
