//! etcd, the API server and the controllers of DaemonSets and service accounts, on loopback.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use emberwire_interop::run;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::daemon::Daemon;
use crate::sandbox::wait_for;

pub(crate) const API_HOST: &str = "127.0.0.1";
pub(crate) const API_PORT: &str = "6443";

pub(crate) struct ControlPlane {
    bin: PathBuf,
    folder: PathBuf,
    api_server: Option<Daemon>,
}

impl ControlPlane {
    pub(crate) fn start(bin: &Path, folder: &Path) -> anyhow::Result<Self> {
        fs::create_dir(folder)?;
        let mut plane = Self { bin: bin.into(), folder: folder.into(), api_server: None };
        fs::write(folder.join("tokens.csv"), format!("{TOKEN},admin,admin,system:masters\n"))?;
        run(Command::new("openssl").args(["genrsa", "-out", "accounts.key"]).current_dir(folder))?;
        let server = format!("https://{API_HOST}:{API_PORT}");
        let cluster = json!({"server": server, "certificate-authority": plane.certificate()});
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": TOKEN}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        });
        fs::write(plane.kubeconfig(), kubeconfig.to_string())?;

        plane.daemon("etcd", "--data-dir=etcd")?;
        plane.start_api_server()?;
        plane.daemon("kube-controller-manager", CONTROLLER_MANAGER)?;
        plane.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"}}))?;
        Ok(plane)
    }

    pub(crate) fn start_api_server(&mut self) -> anyhow::Result<()> {
        let address = format!("--bind-address={API_HOST} --advertise-address={API_HOST}");
        let flags = format!("{API_SERVER} {address} --secure-port={API_PORT}");
        let mut server = self.daemon("kube-apiserver", &flags)?;
        wait_for("the API server", || {
            server.check_running()?;
            Ok(self.curl("/readyz").is_ok())
        })?;
        self.api_server = Some(server);
        Ok(())
    }

    pub(crate) fn kill_api_server(&mut self) -> anyhow::Result<()> {
        self.api_server.take().map_or(Ok(()), |mut server| server.stop(Signal::KILL))
    }

    pub(crate) fn is_up(&self) -> bool {
        self.api_server.is_some()
    }

    /// The administrator's.
    pub(crate) fn kubeconfig(&self) -> PathBuf {
        self.folder.join("kubeconfig")
    }

    /// The one that the API server has made for itself, with its issuer's.
    pub(crate) fn certificate(&self) -> PathBuf {
        self.folder.join("certificates/apiserver.crt")
    }

    /// A program that acts as the administrator, and finds `kubectl` in its `PATH`.
    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", format!("{}:/usr/bin:/bin", self.bin.display()));
        command.env("HOME", &self.folder).env("KUBECONFIG", self.kubeconfig());
        command.current_dir(&self.folder);
        command
    }

    /// Runs `kubectl` with these space-separated arguments.
    pub(crate) fn kubectl(&self, words: &str) -> anyhow::Result<String> {
        run(self.command("kubectl").args(words.split_whitespace()))
    }

    pub(crate) fn get(&self, words: &str) -> anyhow::Result<Value> {
        Ok(serde_json::from_str(&self.kubectl(&format!("get --output=json {words}"))?)?)
    }

    /// The same for a path, at a fraction of the cost of starting `kubectl`.
    pub(crate) fn poll(&self, path: &str) -> anyhow::Result<Value> {
        Ok(serde_json::from_str(&self.curl(path)?)?)
    }

    pub(crate) fn create(&self, object: &Value) -> anyhow::Result<()> {
        fs::write(self.folder.join("object.json"), object.to_string())?;
        self.kubectl("create --validate=false --filename=object.json").map(drop)
    }

    /// Reports on a pod as a kubelet does. The pod may have been deleted meanwhile.
    pub(crate) fn set_status(
        &self,
        namespace: &str,
        pod: &str,
        status: Value,
    ) -> anyhow::Result<()> {
        let mut patch = self.command("kubectl");
        patch.args(["patch", "pod", pod, "--namespace", namespace, "--subresource=status"]);
        match run(patch.arg("--type=merge").arg(format!("--patch={}", json!({"status": status})))) {
            Err(error) if error.to_string().contains("(NotFound)") => Ok(()),
            patched => patched.map(drop),
        }
    }

    fn curl(&self, path: &str) -> anyhow::Result<String> {
        let mut curl = self.command("curl");
        curl.args(["--fail", "--silent", "--show-error", "--oauth2-bearer", TOKEN, "--cacert"]);
        run(curl.arg(self.certificate()).arg(format!("https://{API_HOST}:{API_PORT}{path}")))
    }

    fn daemon(&self, program: &str, flags: &str) -> anyhow::Result<Daemon> {
        let log = self.folder.join(format!("{program}.log"));
        Daemon::start(self.command(program).args(flags.split_whitespace()), log)
    }
}

const TOKEN: &str = "administrator-of-a-sandbox";

/// This etcd is too old for `WatchList`, and no controller would take the taint from a new node.
const API_SERVER: &str = "--etcd-servers=http://127.0.0.1:2379 --cert-dir=certificates
    --token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-issuer=https://test
    --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
    --service-cluster-ip-range=10.0.0.0/24 --endpoint-reconciler-type=none
    --feature-gates=WatchList=false --disable-admission-plugins=TaintNodesByCondition";

const CONTROLLER_MANAGER: &str = "--kubeconfig=kubeconfig --controllers=daemonset,serviceaccount
    --leader-elect=false --secure-port=0";
