//! `emberwire bench` runs each workload, and notices wrong answers. No speed is asserted.

use std::fs;
use std::process::{Command, Output};

use emberwire::{
    Bytes, HandlerError, RpcHandler, TransportClient, TransportConf, TransportContext, async_trait,
};
use emberwire_interop::Server;
use serde_json::Value;
use tempfile::TempDir;

#[test]
#[cfg(target_os = "linux")]
fn every_workload_runs_and_no_upload_is_left() {
    let served = Served::start("serve . --allow-upload");
    let lines = served.results("--dir . --connections 3");
    assert_eq!(lines.len(), 13);
    for line in &lines {
        let name = line["workload"].as_str().unwrap();
        assert!(line["ops"].as_u64() > Some(0) && line["p99_us"].as_f64() > Some(0.0), "{line}");
        assert_eq!(line["bytes"] == 0, name.starts_with("rpc_"), "{line}");
        assert_eq!(line["beside_mib_per_s"].is_number(), name.contains("beside"), "{line}");
    }
    assert_eq!(fs::read_dir(&served.folder).unwrap().count(), 2);
}

#[test]
fn without_the_folder_only_rpcs_run_unless_more_is_named() {
    let served = Served::start("serve .");
    assert_eq!(served.results("--connections 2").len(), 4);
    served.fails("--only upload", 2, "upload needs --dir");
    served.fails("--only download", 1, "big.bin");
    served.results("--dir . --only download");
    assert_eq!(served.results("--only download")[0]["bytes"], 1 << 20);
}

#[test]
fn bytes_in_the_wrong_place_are_noticed() {
    let served = Served::start("serve . --allow-upload");
    served.results("--dir . --only download");
    let path = served.folder.path().join("big.bin");
    let mut bytes = fs::read(&path).unwrap();
    bytes.rotate_left(4096);
    fs::write(&path, bytes).unwrap();
    for workload in ["chunk_4k", "chunk_1m", "download", "upload", "rpc_beside_bulk"] {
        served.fails(&format!("--dir . --only {workload}"), 1, "of the file is wrong");
    }
}

#[test]
fn a_reducer_fetches_a_block_from_each_map_file() {
    let served = Served::start("shuffle-service --conf spark.local.dir=$DIR");
    let line = &served.results("--dir . --only blocks_2k")[0];
    assert_eq!((&line["ops"], &line["bytes"]), (&500.into(), &(500 * 2048).into()));
}

#[test]
#[cfg(target_os = "linux")]
fn a_stage_fetches_every_block_once_and_a_lone_reducer_only_its_own() {
    let served = Served::start("shuffle-service --conf spark.local.dir=$DIR");
    let lines = served.results("--dir . --connections 3 --only stage_30k_random,stage_30k_lone");
    assert_eq!((&lines[0]["ops"], &lines[0]["bytes"]), (&5000.into(), &(5000 * 30_001).into()));
    assert_eq!(lines[1]["ops"], 50);
}

#[test]
fn a_wrong_echo_is_noticed() {
    struct Mumbler;

    #[async_trait]
    impl RpcHandler for Mumbler {
        async fn receive(&self, _: &TransportClient, _: Bytes) -> Result<Bytes, HandlerError> {
            Ok(Bytes::from_static(&[0; 64]))
        }
    }

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let context = TransportContext::new(TransportConf::default(), Mumbler);
    let server = runtime.block_on(context.bind("127.0.0.1:0")).unwrap();
    let mut bench = emberwire(&format!("bench {} --only rpc_128", server.local_addr()));
    assert_failure(&bench.output().unwrap(), 1, "RPC 0 was not echoed");
}

struct Served {
    server: Server,
    folder: TempDir,
}

impl Served {
    fn start(words: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = emberwire("");
        command.args(
            words.split(' ').map(|word| word.replace("$DIR", folder.path().to_str().unwrap())),
        );
        command.args(["--bind", "127.0.0.1:0"]).current_dir(&folder);
        Self { server: Server::start(&mut command).unwrap(), folder }
    }

    fn bench(&self, flags: &str) -> Output {
        let address = self.server.address();
        let words = format!("bench {address} --json --seconds 0 --warmup 0 --file-mib 1 {flags}");
        emberwire(&words).current_dir(&self.folder).output().unwrap()
    }

    #[track_caller]
    fn results(&self, flags: &str) -> Vec<Value> {
        let output = self.bench(flags);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let lines = str::from_utf8(&output.stdout).unwrap().lines();
        lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    fn fails(&self, flags: &str, code: i32, cause: &str) {
        assert_failure(&self.bench(flags), code, cause);
    }
}

#[track_caller]
fn assert_failure(output: &Output, code: i32, cause: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(code) && stderr.contains(cause), "{stderr}");
}

fn emberwire(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_emberwire"));
    command.args(words.split_whitespace()).env_remove("SPARK_CONF_DIR").env_remove("SPARK_HOME");
    command
}
