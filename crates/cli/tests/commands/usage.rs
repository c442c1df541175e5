use crate::fixture::*;

fn text(words: &str) -> String {
    String::from_utf8(emberwire(words).succeeds()).unwrap()
}

#[test]
fn version_help_and_completions() {
    assert_eq!(text("--version"), format!("emberwire {}\n", env!("CARGO_PKG_VERSION")));
    for command in ["", "demo", "serve", "get", "put", "rpc", "completions"] {
        assert!(text(&format!("{command} --help")).contains("Example"), "{command}");
    }
    for shell in ["bash", "zsh", "fish"] {
        assert!(text(&format!("completions {shell}")).contains("allow-upload"), "{shell}");
    }
}

#[test]
fn wrong_usage_exits_with_2() {
    emberwire("").fails(2, "Usage");
    emberwire("get spark://127.0.0.1:1").fails(2, "PATH");
    emberwire("rpc localhost").fails(2, "HOST:PORT");
}

#[test]
fn the_demo_verifies_every_kind_of_request_and_cleans_up() {
    let scratch = tempfile::tempdir().unwrap();
    let output = emberwire("demo").env("TMPDIR", scratch.path()).succeeds();
    let output = String::from_utf8(output).unwrap();
    for kind in ["rpc", "one-way", "call-back", "chunks", "download", "upload", "merged", "failure"]
    {
        assert!(output.lines().any(|line| line.starts_with(&format!("ok  {kind}"))), "{output}");
    }
    assert!(listing(scratch.path()).is_empty());
}
