//! `emberwire rpc`.

use anyhow::{Context, ensure};
use emberwire::Address;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};

use crate::runtime;
use crate::settings::ClientArgs;

/// Send standard input as one RPC, and write the answer to standard output
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  echo hello | emberwire rpc 127.0.0.1:7400")]
pub(crate) struct Args {
    /// The server
    #[arg(value_name = "HOST:PORT")]
    address: Address,

    /// Send a one-way message, which gets no answer
    #[arg(long)]
    one_way: bool,

    #[command(flatten)]
    client: ClientArgs,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    runtime::client(async {
        let context = args.client.one_shot_context()?;
        let message = read_input(context.conf().max_request_frame()).await?;
        let client = context.client_factory().unmanaged_client(&args.address).await?;
        if args.one_way {
            client.send(message).await?;
            return Ok(client.finish().await?);
        }
        let answer = client.send_rpc(message).await?;
        write_output(&answer).await.context("cannot write to standard output")
    })
}

async fn read_input(limit: usize) -> anyhow::Result<Vec<u8>> {
    let mut message = Vec::new();
    let mut input = io::stdin().take((limit as u64).saturating_add(1));
    input.read_to_end(&mut message).await.context("cannot read standard input")?;
    ensure!(
        message.len() <= limit,
        "standard input is over the limit of {limit} bytes (spark.emberwire.maxRequestFrame)"
    );
    Ok(message)
}

async fn write_output(answer: &[u8]) -> io::Result<()> {
    let mut output = io::stdout();
    output.write_all(answer).await?;
    output.flush().await
}
