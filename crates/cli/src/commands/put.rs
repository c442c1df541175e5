//! `emberwire put`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::Context;
use emberwire::{FileSegment, Upload};

use crate::runtime;
use crate::settings::ClientArgs;
use crate::transfer::progress_bar;
use crate::url::Url;

/// Upload a file to `emberwire serve --allow-upload`
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  emberwire put report.csv spark://127.0.0.1:7400/2026/report.csv"
)]
pub(crate) struct Args {
    /// A regular file, since the length is sent first
    file: PathBuf,

    /// spark://HOST:PORT/PATH; the path, percent-decoded, is the upload's metadata
    url: Url,

    #[command(flatten)]
    client: ClientArgs,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    runtime::client(async {
        let context = args.client.one_shot_context()?;
        let file = FileSegment::whole(&args.file)?;
        // `sendfile` reports no progress, so with a bar to draw the bytes pass through a reader.
        let upload = if io::stderr().is_terminal() {
            let reader = tokio::fs::File::open(&args.file).await;
            let reader = reader.with_context(|| format!("cannot read {}", args.file.display()))?;
            let bar = progress_bar(&args.url.path, file.len());
            Upload::from_reader(bar.wrap_async_read(reader), file.len())
        } else {
            file.into()
        };
        let client = context.client_factory().unmanaged_client(&args.url.address).await?;
        client.upload_stream(args.url.path, upload).await?;
        Ok(())
    })
}
