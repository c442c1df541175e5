//! A scratch folder, the binary, and a running `emberwire serve`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use emberwire_interop::Server;
use tempfile::TempDir;

/// `emberwire` with these space-separated arguments, and no Spark settings from outside.
pub(crate) fn emberwire(words: &str) -> Command {
    launched_by(Command::new(BINARY), words)
}

/// The same, after a line of shell that may set limits.
pub(crate) fn emberwire_after(shell: &str, words: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{shell}; exec \"$0\" \"$@\""), BINARY]);
    launched_by(command, words)
}

fn launched_by(mut command: Command, words: &str) -> Command {
    for name in ["_SPARK_AUTH_SECRET", "SPARK_CONF_DIR", "SPARK_HOME", "RUST_LOG"] {
        command.env_remove(name);
    }
    command.args(words.split_whitespace()).stdin(Stdio::null());
    command
}

pub(crate) trait Expect {
    fn with_input(&mut self, input: &[u8]) -> Output;

    /// Asserts success, and gives standard output.
    fn succeeds(&mut self) -> Vec<u8>;

    /// Asserts the exit code, and that standard error holds `cause`. Gives standard error.
    fn fails(&mut self, code: i32, cause: &str) -> String;
}

impl Expect for Command {
    fn with_input(&mut self, input: &[u8]) -> Output {
        self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        child.wait_with_output().unwrap()
    }

    #[track_caller]
    fn succeeds(&mut self) -> Vec<u8> {
        let output = self.output().unwrap();
        assert!(output.status.success(), "{self:?}: {}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    #[track_caller]
    fn fails(&mut self, code: i32, cause: &str) -> String {
        let output = self.output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(code), "{self:?}: {stderr}");
        assert!(stderr.contains(cause), "{self:?}: expected {cause:?} in {stderr:?}");
        stderr
    }
}

/// A server of the folder `served`, beside an empty folder `local` in which clients run.
pub(crate) struct Served {
    pub(crate) server: Server,
    pub(crate) served: PathBuf,
    pub(crate) local: PathBuf,
    _scratch: TempDir,
}

impl Served {
    pub(crate) fn start(flags: &str) -> Self {
        Self::start_with(emberwire(&format!("serve served {flags}")))
    }

    pub(crate) fn start_with(mut serve: Command) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let [served, local] = ["served", "local"].map(|name| scratch.path().join(name));
        fs::create_dir(&served).unwrap();
        fs::create_dir(&local).unwrap();
        serve.args(["--bind", "127.0.0.1:0"]).current_dir(scratch.path());
        Self { server: Server::start(&mut serve).unwrap(), served, local, _scratch: scratch }
    }

    /// A client, in whose arguments `@` stands for the server.
    pub(crate) fn client(&self, words: &str) -> Command {
        let address = format!("spark://{}", self.server.address());
        let mut command = emberwire(&words.replace('@', &address));
        command.current_dir(&self.local);
        command
    }
}

pub(crate) fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}

/// The sorted names in a folder, hidden ones included.
pub(crate) fn listing(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Waits for another process to change a folder, which gives no event to wait on.
#[track_caller]
pub(crate) fn until_count(folder: &Path, count: usize) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while listing(folder).len() != count {
        assert!(Instant::now() < deadline, "still {:?}", listing(folder));
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// A frame of Spark's protocol.
pub(crate) fn frame(kind: u8, fields: &[&[u8]]) -> Vec<u8> {
    let fields = fields.concat();
    [&(9 + fields.len() as u64).to_be_bytes()[..], &[kind], &fields].concat()
}

pub(crate) fn mkfifo(path: &Path) {
    Command::new("mkfifo").arg(path).succeeds();
}

const BINARY: &str = env!("CARGO_BIN_EXE_emberwire");
