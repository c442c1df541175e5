//! `emberwire shuffle-service`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Context;
use emberwire::shuffle::ShuffleService;
use emberwire::{Address, TransportContext, TransportServer};
use tokio::net::TcpListener;

use crate::exit;
use crate::runtime::{self, ServerThreads, Signals};
use crate::settings::{ConfArgs, Settings};

/// Run Spark's external shuffle service
///
/// With no --properties-file it reads spark-defaults.conf from $SPARK_CONF_DIR, else from
/// $SPARK_HOME/conf. Executors may register directories below $SPARK_EXECUTOR_DIRS, else
/// $SPARK_LOCAL_DIRS, else spark.local.dir, else /tmp.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  emberwire shuffle-service --properties-file /opt/spark/conf/spark-defaults.conf
  emberwire shuffle-service --bind 127.0.0.1:7337 --metrics 127.0.0.1:9337 --conf spark.local.dir=/data")]
pub(crate) struct Args {
    /// Where to listen [default: spark.shuffle.service.port, or 7337, on every interface]
    #[arg(long, value_name = "ADDR")]
    bind: Option<Address>,

    /// Where to serve /metrics and /healthz, over HTTP
    #[arg(long, value_name = "ADDR")]
    metrics: Option<Address>,

    /// How long running fetches may go on after SIGINT or SIGTERM; new connections are refused
    /// meanwhile, and by default Spark retries for 15 s
    #[arg(long, value_name = "SECONDS", default_value_t = 3)]
    grace: u32,

    #[command(flatten)]
    conf: ConfArgs,
}

pub(super) fn run(args: Args) -> anyhow::Result<()> {
    let settings = args.conf.load_or_spark_defaults()?;
    let threads = ServerThreads::start(&settings)?;
    let outcome = threads.block_on(serve(&args, &settings, &threads));
    // A read from a failing disk may never return.
    threads.abandon();
    outcome
}

async fn serve(args: &Args, settings: &Settings, threads: &ServerThreads) -> anyhow::Result<()> {
    let port = settings.spark().integer(PORT).map_err(exit::usage)?.unwrap_or(DEFAULT_PORT);
    let mut service =
        ShuffleService::open(super::service_conf(settings)?, settings.transport()).await?;
    let context = threads.serve(settings.server_context(service.handler())?);
    let mut signals = Signals::install()?;

    let metrics = match &args.metrics {
        Some(address) => {
            let listener = TcpListener::bind((address.host(), address.port())).await;
            Some(listener.with_context(|| format!("cannot listen for metrics on {address}"))?)
        }
        None => None,
    };
    let server = match &args.bind {
        Some(address) => context.bind(address).await,
        None => bind_every_interface(&context, port).await,
    };
    let server = server.map_err(exit::bind_failure)?;
    runtime::announce(server.local_addr())?;
    service.adopt(server);
    if let Some(listener) = metrics {
        // Whoever waited for the first line may have stopped reading.
        let _ = writeln!(io::stdout(), "metrics on {}", listener.local_addr()?);
        service.serve_metrics(listener);
    }

    let signal = signals.recv().await;
    tracing::info!("stopping on {signal}");
    tokio::select! {
        () = service.shutdown(Duration::from_secs(args.grace.into())) => {}
        signal = signals.recv() => tracing::info!("stopping at once on {signal}"),
    }
    Ok(())
}

/// Like a JVM: IPv6 and IPv4 on one socket, or IPv4 alone on a host without IPv6.
async fn bind_every_interface(
    context: &TransportContext,
    port: u16,
) -> io::Result<TransportServer> {
    match context.bind(("::", port)).await {
        Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
            context.bind(("0.0.0.0", port)).await
        }
        result => result,
    }
}

const PORT: &str = "spark.shuffle.service.port";
const DEFAULT_PORT: u16 = 7337;
