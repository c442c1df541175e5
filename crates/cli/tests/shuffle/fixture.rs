//! A host: a root folder, a properties file, and the binary.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use emberwire::auth::Security;
use emberwire::shuffle::{BlockClient, BlockId, ExecutorShuffleInfo};
use emberwire::{NoOpRpcHandler, SparkConf, TransportConf, TransportContext};
use emberwire_interop::Server;
use tempfile::TempDir;

pub(crate) const APP: &str = "app-1";
pub(crate) const SERVICE: &str = "shuffle-service --bind 127.0.0.1:0";
pub(crate) const AUTHENTICATED: &[(&str, &str)] =
    &[("spark.authenticate", "true"), ("spark.authenticate.secret", "sesame")];

pub(crate) struct Host {
    scratch: TempDir,
    settings: SparkConf,
    pub(crate) executor: ExecutorShuffleInfo,
}

impl Host {
    /// The settings go to `spark-defaults.conf`, the way an editor on Windows might save it.
    pub(crate) fn new(settings: &[(&str, &str)]) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = format!("{}/root", scratch.path().display());
        let lines = settings.iter().copied().chain([("spark.local.dir", root.as_str())]);
        let text: String = lines.map(|(key, value)| format!("{key}  {value} \r\n\r\n")).collect();
        fs::write(scratch.path().join("spark-defaults.conf"), format!("\u{feff}{text}")).unwrap();
        let executor = ExecutorShuffleInfo::new([format!("{root}/executor")]);
        Self { scratch, settings: settings.iter().copied().collect(), executor }
    }

    pub(crate) fn path(&self, relative: &str) -> PathBuf {
        self.scratch.path().join(relative)
    }

    /// `emberwire` with these space-separated arguments, in the scratch folder.
    pub(crate) fn command(&self, words: &str) -> Command {
        self.command_after(":", words)
    }

    /// The same, after a line of shell that may set limits.
    pub(crate) fn command_after(&self, shell: &str, words: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args([
            "-c",
            &format!("{shell}; exec \"$0\" \"$@\""),
            env!("CARGO_BIN_EXE_emberwire"),
        ]);
        command.args(words.split_whitespace()).current_dir(self.scratch.path());
        command.env_clear().env("SPARK_CONF_DIR", self.scratch.path());
        command
    }

    pub(crate) fn start(&self, flags: &str) -> Server {
        Server::start(&mut self.command(&format!("{SERVICE} {flags}"))).unwrap()
    }

    pub(crate) fn client(&self, address: SocketAddr, conf: TransportConf) -> BlockClient {
        let security = Security::from_spark(&self.settings).unwrap().with_app_id(APP);
        BlockClient::new(
            &security.apply(TransportContext::new(conf, NoOpRpcHandler)),
            address.into(),
            APP,
        )
    }

    pub(crate) async fn register(&self, service: &Server, exec_id: &str) {
        let client = self.client(service.address(), TransportConf::default());
        client.register_executor(exec_id, &self.executor).await.unwrap();
    }

    /// Writes the output of a map task of shuffle 0: one partition, which holds its id.
    pub(crate) fn write_map(&self, map_id: i64) {
        let data = map_id.to_string().into_bytes();
        let index = [0, data.len() as u64].map(u64::to_be_bytes).concat();
        for (extension, content) in [("index", index), ("data", data)] {
            let path = self.executor.path(&format!("shuffle_0_{map_id}_0.{extension}")).unwrap();
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
    }

    #[track_caller]
    pub(crate) fn succeeds(&self, words: &str) -> String {
        emberwire_interop::run(&mut self.command(words)).unwrap()
    }

    #[track_caller]
    pub(crate) fn fails(&self, words: &str, code: i32, cause: &str) {
        let output = self.command(words).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(code) && stderr.contains(cause),
            "{}: {stderr}",
            output.status
        );
    }
}

/// The whole answer to a GET request.
pub(crate) fn http_get(address: &str, path: &str) -> String {
    use std::io::Write;

    let mut socket = std::net::TcpStream::connect(address).unwrap();
    write!(socket, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    std::io::read_to_string(socket).unwrap()
}

pub(crate) fn metrics_address(service: &mut Server) -> String {
    service.read_line().unwrap().strip_prefix("metrics on ").unwrap().into()
}

/// For what another process does, which gives no event to wait on.
pub(crate) async fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Fetches what [`Host::write_map`] has written.
pub(crate) async fn fetch_maps(client: BlockClient, exec_id: String, maps: std::ops::Range<i64>) {
    let ids = maps.clone().map(|map_id| BlockId::Shuffle { shuffle_id: 0, map_id, reduce_id: 0 });
    let mut fetch = client.fetch(&exec_id, ids);
    for map in maps {
        assert_eq!(fetch.next().await.unwrap().unwrap().1, map.to_string());
    }
}
