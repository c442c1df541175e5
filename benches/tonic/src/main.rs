//! A unary gRPC echo of a protobuf `BytesValue`, with tonic's default settings.
//!
//! ```text
//! tonic-echo serve
//! tonic-echo ADDRESS IN_FLIGHT WARMUP_SECONDS SECONDS
//! ```
//!
//! The client speaks to the harness as `emberwire bench --json --step` does.

use std::convert::Infallible;
use std::time::{Duration, Instant};
use std::{env, io};

use bytes::Bytes;
use http::uri::PathAndQuery;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Request, Response};
use tonic_prost::ProstCodec;
use tower::service_fn;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> Result<()> {
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [verb] if verb == "serve" => Runtime::new()?.block_on(serve()),
        [address, depth, warmup, time] => {
            let seconds = |text: &str| Result::Ok(Duration::try_from_secs_f64(text.parse()?)?);
            measure(address, depth.parse()?, seconds(warmup)?, seconds(time)?)
        }
        _ => Err("expected `serve`, or ADDRESS IN_FLIGHT WARMUP_SECONDS SECONDS".into()),
    }
}

async fn serve() -> Result<()> {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into())?.with_nodelay(Some(true));
    println!("listening on {}", incoming.local_addr()?);
    let service = service_fn(|request| async {
        let echo =
            service_fn(|call: Request<Bytes>| async { Ok(Response::new(call.into_inner())) });
        let mut grpc = tonic::server::Grpc::new(ProstCodec::<Bytes, Bytes>::default());
        Ok::<_, Infallible>(grpc.unary(echo, request).await)
    });
    Ok(Server::builder().serve_with_incoming(service, incoming).await?)
}

fn measure(address: &str, depth: usize, warmup: Duration, time: Duration) -> Result<()> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let channel = runtime.block_on(Channel::from_shared(format!("http://{address}"))?.connect())?;
    runtime.block_on(drive(&channel, depth, warmup))?;
    step("ready")?;
    let start = Instant::now();
    let mut latencies = runtime.block_on(drive(&channel, depth, time))?;
    let (seconds, ops) = (start.elapsed().as_secs_f64(), latencies.len());
    let [p50, p99] = [50, 99]
        .map(|percent| latencies.select_nth_unstable(ops * percent / 100).1.as_secs_f64() * 1e6);
    step(&format!(r#"{{"seconds":{seconds},"ops":{ops},"bytes":0,"p50_us":{p50},"p99_us":{p99}}}"#))
}

/// Runs `depth` callers on one connection, and returns the latency of every call.
async fn drive(channel: &Channel, depth: usize, time: Duration) -> Result<Vec<Duration>> {
    let deadline = Instant::now() + time;
    let callers: JoinSet<_> = (0..depth).map(|id| call(channel.clone(), id, deadline)).collect();
    Ok(callers.join_all().await.into_iter().collect::<Result<Vec<_>>>()?.concat())
}

async fn call(channel: Channel, id: usize, deadline: Instant) -> Result<Vec<Duration>> {
    let mut grpc = tonic::client::Grpc::new(channel);
    let body = Bytes::from(format!("{id:64}"));
    let path = PathAndQuery::from_static("/bench.Echo/Unary");
    let mut latencies = Vec::new();
    loop {
        let start = Instant::now();
        grpc.ready().await?;
        let codec = ProstCodec::<Bytes, Bytes>::default();
        if *grpc.unary(Request::new(body.clone()), path.clone(), codec).await?.get_ref() != body {
            return Err("a call was not echoed".into());
        }
        latencies.push(start.elapsed());
        if start >= deadline {
            return Ok(latencies);
        }
    }
}

fn step(line: &str) -> Result<()> {
    println!("{line}");
    io::stdin().read_line(&mut String::new())?;
    Ok(())
}
